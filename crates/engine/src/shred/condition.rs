//! The `where` option: a SQL condition on top-level fields, judged by the engine so that it means the same for every
//! source.

use std::cmp::Ordering;

use alluvion_core::{Error, Form, Result, Scalar, Type};
use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::value::Ordered;

/// Limits a condition's length, since a chain of operators is walked by recursion.
const MOST_WORDS: usize = 1500;

#[derive(Debug)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    IsNull(Operand),
    /// SQL's `IS TRUE`, for which unknown is false.
    IsTrue(Box<Condition>),
    Equal(Operand, Operand),
    Less(Operand, Operand),
    Like {
        text: Operand,
        pattern: Vec<Piece>,
        ignore_case: bool,
    },
}

#[derive(Debug, Clone)]
pub enum Operand {
    /// An index into the fields that the shredder watches.
    Field(usize),
    Literal(Form, String),
    Null,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Piece {
    Letter(char),
    AnyLetter,
    AnyRun,
}

/// True, false, or SQL's unknown. The error has the index of a field whose value cannot be compared with the other
/// side.
type Verdict = Result<Option<bool>, Option<usize>>;

impl Condition {
    /// `watch` registers a field, and returns its index.
    pub fn parse(text: &str, watch: &mut dyn FnMut(&str) -> usize) -> Result<Self> {
        let is_nesting = |token: &&Token| {
            !matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
        };
        if Tokenizer::new(&GenericDialect, text)
            .tokenize()
            .is_ok_and(|tokens| tokens.iter().filter(is_nesting).count() > MOST_WORDS)
        {
            let error = Error::config(format!("`where` has more than {MOST_WORDS} names and operators"));
            return Err(error.hint("use `in (...)` for a long list of values").at_key("where"));
        }
        let parsed = Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut parser| {
            let expression = parser.parse_expr()?;
            parser.expect_token(&Token::EOF)?;
            Ok(expression)
        });
        let parsed = parsed.map_err(|error| error.to_string().replace("sql parser error: ", ""));
        parsed.and_then(|expression| translate(&expression, watch)).map_err(|problem| {
            Error::config(format!("`where` cannot be read: {problem}"))
                .hint("use comparisons, and, or, not, in, between, like and is null on top-level fields; put text in 'single quotes'")
                .at_key("where")
        })
    }

    pub fn judge<'a>(&'a self, field: &dyn Fn(usize) -> Option<Scalar<'a>>) -> Verdict {
        let value = |operand: &'a Operand| match operand {
            Operand::Field(at) => field(*at),
            Operand::Literal(form, text) => Some(Scalar::new(*form, text)),
            Operand::Null => None,
        };
        // Compared with a number or a date, a marker such as `n/a` counts as null.
        let is_null_beside = |own: Scalar<'_>, other: Scalar<'_>| {
            own.form == Form::Marker && crate::value::read(other.form, other.text).profile.ty != Type::Text
        };
        let both = |a, b| value(a).zip(value(b)).filter(|&(x, y)| !is_null_beside(x, y) && !is_null_beside(y, x));
        Ok(match self {
            Self::All(parts) | Self::Any(parts) => {
                let decisive = matches!(self, Self::Any(_));
                let mut verdict = Some(!decisive);
                for part in parts {
                    match part.judge(field)? {
                        Some(holds) if holds == decisive => return Ok(Some(decisive)),
                        Some(_) => {}
                        None => verdict = None,
                    }
                }
                verdict
            }
            Self::Not(inner) => inner.judge(field)?.map(|holds| !holds),
            Self::IsTrue(inner) => Some(inner.judge(field)? == Some(true)),
            Self::IsNull(operand) => Some(value(operand).is_none_or(|value| value.form == Form::Marker)),
            Self::Equal(a, b) => both(a, b).map(|(a, b)| compare(a, b) == Some(Ordering::Equal)),
            Self::Less(a, b) => match both(a, b) {
                Some((x, y)) => Some(compare(x, y).ok_or(a.field().or(b.field()))? == Ordering::Less),
                None => None,
            },
            Self::Like { text, pattern, ignore_case } => value(text).map(|scalar| {
                let text = scalar.as_written();
                let text = if *ignore_case { text.to_lowercase() } else { text.to_owned() };
                is_like(&text.chars().collect::<Vec<_>>(), pattern)
            }),
        })
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }
}

impl Operand {
    fn field(&self) -> Option<usize> {
        if let Self::Field(at) = self { Some(*at) } else { None }
    }
}

/// Values of one kind compare as that kind. Otherwise a typed boolean or number decides how the other value is read.
pub fn compare(a: Scalar<'_>, b: Scalar<'_>) -> Option<Ordering> {
    let (x, y) = (Ordered::new(a.form, a.text), Ordered::new(b.form, b.text));
    let either = |is: fn(Form) -> bool| is(a.form) || is(b.form);
    if x.is_same_kind(&y) {
        Some(x.cmp(&y))
    } else if either(|form| form == Form::Typed(Type::Boolean)) {
        Some(Ordered::boolean(a.text)?.cmp(&Ordered::boolean(b.text)?))
    } else if either(|form| form == Form::Number || matches!(form, Form::Typed(ty) if ty.is_number())) {
        Some(Ordered::number(a.text)?.cmp(&Ordered::number(b.text)?))
    } else {
        Some(a.as_written().cmp(b.as_written()))
    }
}

fn is_like(text: &[char], pattern: &[Piece]) -> bool {
    let (mut at, mut piece) = (0, 0);
    // Where to continue if the match after the last `%` fails.
    let mut retry = None;
    while at < text.len() {
        match pattern.get(piece) {
            Some(Piece::AnyRun) => {
                piece += 1;
                retry = Some((at, piece));
            }
            Some(next) if *next == Piece::AnyLetter || *next == Piece::Letter(text[at]) => {
                (at, piece) = (at + 1, piece + 1);
            }
            _ => {
                let Some((from, after_run)) = retry else { return false };
                (at, piece) = (from + 1, after_run);
                retry = Some((at, piece));
            }
        }
    }
    pattern[piece..].iter().all(|rest| *rest == Piece::AnyRun)
}

fn translate(expression: &Expr, watch: &mut dyn FnMut(&str) -> usize) -> Result<Condition, String> {
    use BinaryOperator as Op;
    let truth = |value: bool| Operand::Literal(Form::Typed(Type::Boolean), value.to_string());
    Ok(match expression {
        Expr::Nested(inner) => translate(inner, watch)?,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => translate(expr, watch)?.negated_if(true),
        Expr::BinaryOp { left, op: op @ (Op::And | Op::Or), right } => {
            let parts = vec![translate(left, watch)?, translate(right, watch)?];
            if *op == Op::And { Condition::All(parts) } else { Condition::Any(parts) }
        }
        Expr::BinaryOp { left, op, right } => {
            let (a, b) = (operand(left, watch)?, operand(right, watch)?);
            match op {
                Op::Eq | Op::NotEq => Condition::Equal(a, b).negated_if(*op == Op::NotEq),
                Op::Lt | Op::GtEq => Condition::Less(a, b).negated_if(*op == Op::GtEq),
                Op::Gt | Op::LtEq => Condition::Less(b, a).negated_if(*op == Op::LtEq),
                _ => return Err(format!("`{op}` is not supported")),
            }
        }
        Expr::IsNull(inner) => Condition::IsNull(operand(inner, watch)?),
        Expr::IsNotNull(inner) => Condition::IsNull(operand(inner, watch)?).negated_if(true),
        Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
            let inner =
                translate(inner, watch)?.negated_if(matches!(expression, Expr::IsFalse(_) | Expr::IsNotFalse(_)));
            Condition::IsTrue(Box::new(inner))
                .negated_if(matches!(expression, Expr::IsNotTrue(_) | Expr::IsNotFalse(_)))
        }
        Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
            let tested = operand(expr, watch)?;
            let equal = |item: &Expr| Ok(Condition::Equal(tested.clone(), operand(item, watch)?));
            Condition::Any(list.iter().map(equal).collect::<Result<_, String>>()?).negated_if(*negated)
        }
        Expr::Between { expr, negated, low, high } => {
            let tested = operand(expr, watch)?;
            let below = Condition::Less(tested.clone(), operand(low, watch)?);
            Condition::Any(vec![below, Condition::Less(operand(high, watch)?, tested)]).negated_if(!negated)
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char }
        | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
            let ignore_case = matches!(expression, Expr::ILike { .. });
            let escape = escape_char.as_deref().map(quoted_text).transpose()?.and_then(|text| text.chars().next());
            let pattern = quoted_text(pattern)?;
            let pattern = pieces(&if ignore_case { pattern.to_lowercase() } else { pattern }, escape);
            Condition::Like { text: operand(expr, watch)?, pattern, ignore_case }.negated_if(*negated)
        }
        flag => Condition::Equal(operand(flag, watch)?, truth(true)),
    })
}

fn operand(expression: &Expr, watch: &mut dyn FnMut(&str) -> usize) -> Result<Operand, String> {
    let unsupported = || format!("`{expression}` is neither a top-level field nor a value");
    let literal = |value: &Value| match value {
        Value::Number(digits, _) => Ok(Operand::Literal(Form::Number, digits.clone())),
        Value::SingleQuotedString(text) => Ok(Operand::Literal(Form::Bare, text.clone())),
        Value::Boolean(flag) => Ok(Operand::Literal(Form::Typed(Type::Boolean), flag.to_string())),
        Value::Null => Ok(Operand::Null),
        _ => Err(unsupported()),
    };
    match expression {
        Expr::Nested(inner) => operand(inner, watch),
        Expr::Identifier(name) => Ok(Operand::Field(watch(&name.value))),
        Expr::Value(value) => literal(&value.value),
        Expr::TypedString(typed) => literal(&typed.value.value),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match operand(expr, watch)? {
            Operand::Literal(Form::Number, digits) if !digits.starts_with('-') => {
                Ok(Operand::Literal(Form::Number, format!("-{digits}")))
            }
            _ => Err(unsupported()),
        },
        // The parser takes fields such as `user` for functions without arguments.
        Expr::Function(bare) if !bare.to_string().contains('(') => Ok(Operand::Field(watch(&bare.to_string()))),
        _ => Err(unsupported()),
    }
}

fn quoted_text(expression: &Expr) -> Result<String, String> {
    match operand(expression, &mut |_| 0)? {
        Operand::Literal(Form::Bare, text) => Ok(text),
        _ => Err(format!("`{expression}` must be text in single quotes")),
    }
}

fn pieces(pattern: &str, escape: Option<char>) -> Vec<Piece> {
    let mut letters = pattern.chars();
    std::iter::from_fn(|| {
        Some(match letters.next()? {
            letter if Some(letter) == escape => Piece::Letter(letters.next().unwrap_or(letter)),
            '%' => Piece::AnyRun,
            '_' => Piece::AnyLetter,
            letter => Piece::Letter(letter),
        })
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(condition: &str) -> Verdict {
        let fields = ["n", "name", "at", "user", "missing"];
        let values = [
            (Form::Number, "10"),
            (Form::String, "Zoë 5%"),
            (Form::String, "2025-01-01T09:00:00+05:00"),
            (Form::Bare, "TRUE"),
        ];
        let condition =
            Condition::parse(condition, &mut |name| fields.iter().position(|f| *f == name).unwrap()).unwrap();
        condition.judge(&|at| values.get(at).map(|(form, text)| Scalar::new(*form, text)))
    }

    #[test]
    fn follows_sql() {
        for holds in [
            "n > 9 and n <= 10.0 and n <> -10",
            "n in (1, 10) and n not between 11 and 12 and n = '10'",
            "name like 'Zo_ %' and name not like 'zo%' and name ilike 'zo%' and name like '%5!%' escape '!'",
            "at < '2025-01-01T06:00:00Z' and at >= date '2025-01-01'",
            "user and missing is null and missing is not true",
            "missing = 1 or n = 10",
        ] {
            assert_eq!(judge(holds), Ok(Some(true)), "{holds}");
        }
        assert_eq!(judge("not missing = 1"), Ok(None));
        assert_eq!(judge("n not in (1, null)"), Ok(None));
        assert_eq!(judge("name = 5"), Ok(Some(false)));
        assert_eq!(judge("name > 5"), Err(Some(1)));
    }

    #[test]
    fn refuses_all_else() {
        for text in ["n + 1 > 2", "lower(name) = 'a'", "n = 1; drop table t", "a.b = 1", "", "n in (select 1)"] {
            assert!(Condition::parse(text, &mut |_| 0).is_err(), "{text}");
        }
    }
}
