//! The page in a real browser. Its pictures are left in `target/screenshots`.

use alluvion_testing::browser::{Browser, ENTER, TAB};
use serde_json::{Value, json};

use super::{Gate, Served, write_project};
use crate::pair::wait_until;
use crate::singer::{schema, text};
use crate::support::{Folder, checkout};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[track_caller]
fn shows(browser: &Browser, selector: &str, text: &str) {
    wait_until(&format!("{selector} shows {text}"), || browser.text(selector).contains(text));
}

/// On a phone and on a laptop, nothing may need scrolling sideways, apart from a diagram.
#[track_caller]
fn fits_and_is_pictured(browser: &Browser, name: &str) {
    let folder = checkout("target/screenshots");
    std::fs::create_dir_all(&folder).unwrap();
    for (width, suffix) in [(390, "-narrow"), (1280, "")] {
        browser.set_size(width, 900);
        for scheme in ["dark", "light"] {
            browser.save_picture(scheme, &folder.join(format!("{name}{suffix}-{scheme}.png")));
        }
        let too_wide = "[...document.querySelectorAll('html, .card, .columns')]
            .filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.innerText)";
        assert_eq!(browser.evaluate(too_wide), json!([]), "at {width} px");
    }
}

fn colour(browser: &Browser, selector: &str) -> Value {
    browser.evaluate(&format!("getComputedStyle(document.querySelector({})).color", json!(selector)))
}

fn open(browser: &Browser, server: &Served, page: &str) {
    browser.open(&format!("http://127.0.0.1:{}/#/{page}", server.port));
}

#[test]
fn a_run_is_started_and_watched_and_a_failed_job_shows_its_error() {
    let (folder, gate, browser) = (Folder::new(), Gate::new(), Browser::start());
    let shop = json!({"source": "orders.jsonl", "key": "id", "on_error": "reject", "schedule": "every 15m"});
    let prices = json!({"source": "prices.csv", "key": "sku", "schedule": "0 6 * * MON-FRI Europe/Berlin"});
    write_project(&folder, json!({"syncs": {"helpdesk": gate.sync(None), "shop": shop, "prices": prices}}));
    let order = json!({"id": 1, "items": [{"sku": "a", "taxes": [{"rate": 7}]}], "tags": ["new"]});
    folder.write("orders.jsonl", format!("{order}\n{MARKUP}\n")).write("prices.csv", "sku,price\na,1\n,2\n");
    let server = Served::start(&folder, "");
    open(&browser, &server, "");
    shows(&browser, "[data-key=shop]", "succeeded");

    // By keyboard alone; the button keeps the focus while its row changes.
    let focused = || browser.evaluate("document.activeElement.ariaLabel");
    wait_until("the button has the focus", || {
        browser.press(TAB);
        focused() == "Run now: helpdesk"
    });
    browser.press(ENTER);
    shows(&browser, "[data-key=helpdesk] .badge", "running");
    assert_eq!(focused(), "Cancel: helpdesk");
    gate.open();
    shows(&browser, "[data-key=helpdesk]", "2 rows changed");
    shows(&browser, "[data-key=helpdesk] .badge", "idle");

    browser.click("[data-key=prices] button");
    shows(&browser, "[data-key=prices] .badge", "failed");
    fits_and_is_pictured(&browser, "syncs");
    browser.click("[data-key=prices] a[href*=job]");
    shows(&browser, ".fault", "prices.csv line 3");
    shows(&browser, ".fault", "Hint:");
    fits_and_is_pictured(&browser, "failed-job");

    browser.click("nav a");
    shows(&browser, "h1", "Syncs");
    browser.click("[data-key=shop] a[href*=job]");
    shows(&browser, "[data-key='Rejected records']", MARKUP);
    shows(&browser, "main", "table created");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
    fits_and_is_pictured(&browser, "job");

    browser.click("h1 a");
    shows(&browser, "details", "→ orders__items._sync_");
    browser.click("[data-action=reload]");
    browser.click("dialog .primary");
    wait_until("the chart has both loads", || browser.evaluate("document.querySelectorAll('.chart .bar').length") == 2);
    fits_and_is_pictured(&browser, "sync");
    assert_eq!(browser.errors(), [""; 0]);
    server.stop();
    shows(&browser, "#notice", "does not answer");
}

#[test]
fn the_page_asks_for_the_token() {
    let (folder, browser) = (Folder::new(), Browser::start());
    write_project(&folder, json!({"syncs": {"shop": {"source": "orders.jsonl"}}}));
    let server = Served::start(&folder, "--token sesame");
    open(&browser, &server, "");
    wait_until("the form shows", || browser.evaluate("document.getElementById('login').hidden") == false);
    browser.press(&format!("wrong{ENTER}"));
    shows(&browser, "#notice", "not the server's token");
    browser.press(&format!("sesame{ENTER}"));
    shows(&browser, "[data-key=shop]", "never loaded");
}

#[test]
fn a_double_click_runs_once_and_a_running_job_is_cancelled_from_its_page() {
    let (folder, browser) = (Folder::new(), Browser::start());
    folder.write("messages", text(&[schema("tickets", json!({}))]));
    let tap = json!({"type": "singer", "command": ["sh", "-c", "cat messages; exec sleep 600"], "discover": false});
    let files = |name: &str| json!({"source": format!("{name}.csv"), "schedule": "every 1h"});
    let syncs =
        json!({"slow": {"source": tap}, "good": files("good"), "bad": files("bad"), "new": {"source": "new.csv"}});
    write_project(&folder, json!({"syncs": syncs}));
    let server = Served::start(folder.write("good.csv", "id\n1\n"), "");
    open(&browser, &server, "");
    shows(&browser, "[data-key=good] a[href*=job]", "succeeded");
    shows(&browser, "[data-key=bad] a[href*=job]", "failed");

    browser.double_click("[data-key=slow] button", 200);
    shows(&browser, "[data-key=slow] a[href*=job]", "running");
    let posts = "performance.getEntriesByType('resource').map((call) => new URL(call.name).pathname)
        .filter((path) => path.includes('/slow/'))";
    browser.click("[data-key=slow] a[href*=job]");
    shows(&browser, "dl", "main.tickets: 0 rows");
    assert_eq!(browser.evaluate(posts), json!(["/api/syncs/slow/run"]));
    fits_and_is_pictured(&browser, "running-job");
    wait_until("it is cancelled", || {
        browser.evaluate("document.querySelector('[data-action=cancel]')?.click()");
        browser.text(".title .badge") == "interrupted"
    });
    assert_eq!(browser.text(".title button"), "");

    open(&browser, &server, "");
    shows(&browser, "[data-key=new] .badge", "never run");
    let badges = ["good] a .badge", "bad] a .badge", "slow] a .badge", "new] .badge"];
    let colours = badges.map(|badge| colour(&browser, &format!("[data-key={badge}")).to_string());
    assert_eq!(std::collections::HashSet::from(colours.clone()).len(), 4, "{colours:?}");
    assert_eq!(colour(&browser, "[data-key=slow] .badge"), colour(&browser, "[data-key=new] .badge"));
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn long_names_fit_and_a_table_shows_its_columns_and_changes_after_a_restart() {
    let (folder, browser, long) = (Folder::new(), Browser::start(), "orders_of_the_shop_".repeat(6));
    let sync = json!({"source": format!("{long}.jsonl"), "key": "id", "on_error": "reject"});
    write_project(&folder, json!({"syncs": {&long: sync}}));
    folder.write(&format!("{long}.jsonl"), "{\"id\": 1, \"total\": 1, \"tags\": [1]}\n").ok("run");
    let changed = json!({"id": 1, "total": "none", &long: true, "tags": [1]});
    folder.write(&format!("{long}.jsonl"), format!("{changed}\n{long}\n")).ok("run");
    let server = Served::start(&folder, "");
    open(&browser, &server, "");
    shows(&browser, "main", "1 rejected");
    fits_and_is_pictured(&browser, "long-syncs");
    browser.click("main a[href*=job]");
    shows(&browser, "[data-key='Rejected records']", "line 2");
    fits_and_is_pictured(&browser, "long-job");
    browser.click("h1 a");
    shows(&browser, ".columns [data-key=total]", "text");
    shows(&browser, ".columns [data-key=id]", "bigint");
    shows(&browser, ".changes", "total");
    shows(&browser, ".changes", "created");
    fits_and_is_pictured(&browser, "long-sync");
    for lists in [0, 2] {
        browser.click("summary");
        wait_until("it folds", || browser.evaluate("document.querySelectorAll('.columns').length") == lists);
    }
}

#[test]
fn a_broken_project_file_and_a_lost_server_are_told_wherever_one_looks() {
    let (folder, browser) = (Folder::new(), Browser::start());
    write_project(&folder, json!({"syncs": {"a": {"source": "a.csv"}}}));
    folder.write("a.csv", "id\n1\n").ok("run");
    let server = Served::start(&folder, "");
    server.reaches("a", "idle");
    folder.write("alluvion.yml", "syncs: {a: {sorce: a.csv}}");
    let job = format!("job/{}", server.jobs("a")[0]["job_id"].as_str().unwrap());
    for (page, title) in [("", "Syncs"), ("jobs", "Jobs"), (&job, "Job of a"), ("sync/a", "a")] {
        open(&browser, &server, page);
        wait_until("the page shows", || browser.text("h1") == title);
        shows(&browser, "#project", "sorce");
    }
    server.stop();
    shows(&browser, "#notice", "does not answer");
    fits_and_is_pictured(&browser, "lost");
    browser.set_size(390, 500);
    browser.evaluate("scrollTo(0, document.body.scrollHeight)");
    let seen = "[scrollY > 0, document.getElementById('notice').getBoundingClientRect().top,
        getComputedStyle(document.querySelector('main')).filter]";
    assert_eq!(browser.evaluate(seen), json!([true, 0, "grayscale(1)"]));
}
