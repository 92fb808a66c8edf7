//! Signs that a list continues, in a first page that the config takes for the only one.

use alluvion_core::Naming;
use alluvion_http_client::Url;
use alluvion_source_kit::fields::{Scalar, count_in, plain};
use serde_json::Value;

use super::page::Page;
use crate::catalog::Endpoint;
use crate::catalog::query::is_size_name;
use crate::config::Style;

pub const HINT: &str =
    "say how to get the next page with `paginate`; if the list has one page, set `paginate: {type: none}`";

const USUAL_SIZES: [u64; 14] = [10, 20, 25, 30, 50, 100, 200, 250, 500, 1000, 2000, 2500, 5000, 10_000];
/// The names by which a response repeats the size of its page, and not the count of its records.
const OWN_SIZE_NAMES: &str = "limit pagelimit pagesize perpage itemsperpage maxresults";

/// These mean that there is a next page, and nothing else.
const NEXT_NAMES: &str = "next nexturl nextlink nextpage nextpageurl nextrecordsurl nextcursor nexttoken nextpagetoken \
                          nextmarker odatanextlink continuation continuationtoken";
const MORE_FLAGS: &str = "more hasmore hasnext hasnextpage";
const END_FLAGS: &str = "done complete last islast lastpage islastpage endofstream";
const TOTAL_NAMES: &str = "total totalcount totalresults totalrecords totalitems totalsize totalentries contentrange";
const PAGE_COUNT_NAMES: &str = "totalpages pagecount lastpage";
/// A name with one of these in it may be that of a token.
const TOKEN_PARTS: &str = "next cursor token continu marker scroll bookmark after offset remaining locator resum startkey \
                           lastkey lastid lastevaluated pagingkey pagekey pagingstate pagestate pageref";
/// A name with one of these in it may be that of a flag that there is more.
const FLAG_PARTS: &str = "more truncat exceeded partial incomplete";
/// A name with one of these in it is neither a token nor a flag, whatever else it has.
const OTHER_PARTS: &str = "csrf xsrf auth expir ratelimit quota credit retry nextjs accesscontrol requestid trace correlation \
                           etag version hash signature session prev self utc zone update";
/// A total with one of these words counts no records.
const UNITS: &str = "amount time duration ms seconds price cost sum balance bytes";

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|own| own == name)
}

fn has_part(name: &str, parts: &str) -> bool {
    parts.split_whitespace().any(|part| name.contains(part))
}

pub fn is_usual_size(count: u64) -> bool {
    USUAL_SIZES.contains(&count)
}

/// A value of a response apart from its records, or of a request's body.
struct Member<'v> {
    path: String,
    /// As [`plain`] spells it.
    name: String,
    value: &'v Value,
}

fn is_next_link(link: &&Value) -> bool {
    link["rel"] == "next" || link["relation"] == "next"
}

fn members<'v>(outer: &'v Value, prefix: &str) -> Vec<Member<'v>> {
    let mut all = Vec::new();
    for (name, value) in outer.as_object().into_iter().flatten() {
        let path = format!("{prefix}{name}");
        // As in `links: [{rel: next, href: ...}]`.
        let links = value.as_array().into_iter().flatten().filter(is_next_link);
        all.extend(links.map(|value| Member { path: path.clone(), name: "next".to_owned(), value }));
        let inner = members(value, &format!("{path}."));
        all.push(Member { path, name: plain(name), value });
        all.extend(inner);
    }
    all
}

fn headers(page: &Page) -> impl Iterator<Item = Member<'_>> {
    page.headers.iter().map(|(name, value)| Member {
        path: name.clone(),
        name: plain(name.strip_prefix("x-").unwrap_or(name)),
        value,
    })
}

impl Member<'_> {
    fn text(&self) -> String {
        Scalar::of(self.value).map(|scalar| scalar.text).unwrap_or_default()
    }

    fn is_set(&self) -> bool {
        match self.value {
            Value::Object(members) => members.values().any(|value| !value.is_null()),
            Value::Array(items) => !items.is_empty(),
            _ => !matches!(self.text().as_str(), "" | "false" | "0" | "-1" | "null"),
        }
    }

    /// Whether it may count all records, as `total_users` and `hits.total.value` do, and `discount` does not.
    fn is_count(&self) -> bool {
        let own = self.path.strip_suffix(".value").unwrap_or(&self.path).rsplit('.').next().unwrap_or_default();
        let words = Naming::Snake.apply(own);
        let has_word = |names| words.split('_').any(|word| is_among(word, names));
        has_word("total count found") && !has_word(UNITS)
    }

    /// With the `count` of the page's records, a greater total is a sign too.
    fn tells_of_more(&self, count: Option<u64>) -> bool {
        (is_among(&self.name, NEXT_NAMES) && self.is_set())
            || (is_among(&self.name, MORE_FLAGS) && matches!(self.text().as_str(), "true" | "1"))
            || (is_among(&self.name, TOTAL_NAMES) && count.is_some() && count_in(self.value) > count)
            || (is_among(&self.name, PAGE_COUNT_NAMES) && count_in(self.value) > Some(1))
    }

    fn may_tell_of_more(&self, count: u64) -> bool {
        let name = self.name.as_str();
        let is_sign = (has_part(name, TOKEN_PARTS) && self.is_set())
            || (has_part(name, FLAG_PARTS) && self.text() == "true")
            || (is_among(name, END_FLAGS) && self.text() == "false")
            || ((name.ends_with("pages") || name.ends_with("pagecount")) && count_in(self.value) > Some(1))
            || (self.is_count() && count_in(self.value) > Some(count));
        is_sign && !has_part(name, OTHER_PARTS)
    }

    /// Whatever its name: a long word of letters and digits that is no id, or a link with parameters that is not the page's own.
    fn looks_like_token(&self, own: &Url) -> bool {
        let text = self.value.as_str().unwrap_or_default();
        let is_opaque = text.len() >= 16
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-.".contains(&byte))
            && text.bytes().any(|byte| byte.is_ascii_digit())
            && text.bytes().any(|byte| byte.is_ascii_uppercase() && !byte.is_ascii_hexdigit())
            && text.bytes().any(|byte| byte.is_ascii_lowercase());
        let is_link = !text.contains(' ')
            && text.contains('?')
            && own.join(text).is_ok_and(|link| link.path() == own.path() && link.query() != own.query());
        let is_known = has_part(&plain(&self.path), OTHER_PARTS) || is_among(&self.name, "first last");
        ((is_opaque && !self.name.ends_with("id")) || is_link) && !is_known
    }

    fn tells_of_end(&self) -> bool {
        (is_among(&self.name, NEXT_NAMES) && !self.is_set())
            || (is_among(&self.name, MORE_FLAGS) && matches!(self.text().as_str(), "false" | "0"))
            || (is_among(&self.name, END_FLAGS) && self.text() == "true")
            || (is_among(&self.name, PAGE_COUNT_NAMES) && count_in(self.value) == Some(1))
    }
}

/// Describes a sign of more pages that the config does not follow. The text follows "by".
pub fn of_more(endpoint: &Endpoint, page: &Page) -> Option<String> {
    let (paginate, has_config) = (&endpoint.paginate, endpoint.options.paginate.is_some());
    let is_answered = match paginate.style {
        Style::None => has_config,
        Style::NextUrl | Style::Cursor => paginate.place_in(page).is_some(),
        Style::LinkHeader | Style::Offset | Style::Page => false,
    };
    if is_answered || paginate.has_flag() || (has_config && page.count == 0) {
        return None;
    }
    if page.next_link.is_some() {
        return Some("its `Link` header".to_owned());
    }
    let count = Some(page.count).filter(|count| *count > 0 && paginate.style != Style::LinkHeader);
    // If the config has `paginate`, a guessed sign counts only when the page also seems full.
    let may_guess = may_go_on(endpoint, page) && page.count > 0 && (!has_config || is_usual_size(page.count));
    let is_sign =
        |member: &Member<'_>| member.tells_of_more(count) || (may_guess && member.may_tell_of_more(page.count));
    let in_body = members(&page.rest, "")
        .into_iter()
        .find(|member| is_sign(member) || (may_guess && !has_config && member.looks_like_token(&page.url)));
    let in_body = in_body.map(|member| format!("`{}`", member.path));
    let in_headers = || headers(page).find(is_sign).map(|member| format!("its header `{}`", member.path));
    let by_size = || asked_size(endpoint, page).filter(|_| may_guess && !has_config && is_in_doubt(endpoint, page));
    in_body.or_else(in_headers).or_else(by_size)
}

fn has_member(page: &Page, is_chosen: impl Fn(&Member<'_>) -> bool) -> bool {
    members(&page.rest, "").into_iter().chain(headers(page)).any(|member| is_chosen(&member))
}

/// Whether the page is of a list, and does not say that it is the last.
fn may_go_on(endpoint: &Endpoint, page: &Page) -> bool {
    endpoint.options.single_record != Some(true) && !has_member(page, |member| member.tells_of_end())
}

/// Whether nothing confirms the list's length. A matching total does, although next to a token it may count only the
/// page.
pub fn is_in_doubt(endpoint: &Endpoint, page: &Page) -> bool {
    let is_equal_total =
        |member: &Member<'_>| is_among(&member.name, TOTAL_NAMES) && count_in(member.value) == Some(page.count);
    may_go_on(endpoint, page) && !has_member(page, is_equal_total)
}

/// Describes a page size in the request or the response that equals the number of records received.
fn asked_size(endpoint: &Endpoint, page: &Page) -> Option<String> {
    let in_url = page.url.query_pairs().map(|(name, value)| (name.into_owned(), value.into_owned()));
    let in_body = endpoint.options.body.iter().flat_map(|body| members(body, ""));
    let asked =
        in_url.chain(in_body.map(|member| (member.name.clone(), member.text()))).filter(|(name, _)| is_size_name(name));
    let repeated = members(&page.rest, "").into_iter().filter(|member| is_among(&member.name, OWN_SIZE_NAMES));
    let mut sizes = asked.chain(repeated.map(|member| (member.path.clone(), member.text())));
    let (name, size) = sizes.find(|(_, value)| value.parse() == Ok(page.count))?;
    Some(format!("its {size} records, which are all that `{name}` allows"))
}
