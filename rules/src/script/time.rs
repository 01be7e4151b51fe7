//! Dates and times as a script's values. `Moment` parses them. Their parts, sums and formats are in UTC.

use freshet_schemas::{Kind, Moment, Time};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use rhai::{Dynamic, Engine, INT, ImmutableString};

use super::error::ScriptResult;
use super::trace;
use crate::cast::time_text;

#[derive(Clone)]
pub(crate) struct TimeValue {
    pub kind: Kind,
    pub text: ImmutableString,
    moment: Moment,
    /// This is set if the value comes from `now()`. A column that is given such a value must not be compared.
    pub clock: Option<Clock>,
}

#[derive(Clone, Copy)]
pub(crate) enum Clock {
    Now,
    /// The value is `now()` plus some days or seconds.
    Shifted,
}

impl TimeValue {
    /// Parses the text of a column of this kind. Text that is not such a time stays text.
    pub fn parse_or_text(kind: Kind, text: &str) -> Dynamic {
        Self::with_clock(kind, text, None)
    }

    fn with_clock(kind: Kind, text: &str, clock: Option<Clock>) -> Dynamic {
        match kind.moment(text) {
            Some(moment) => Dynamic::from(Self {
                kind,
                text: text.into(),
                moment,
                clock,
            }),
            None => text.into(),
        }
    }

    fn in_utc(&self) -> ScriptResult<DateTime> {
        match self.moment.in_utc() {
            Some(time) if self.kind != Kind::Interval => Ok(time),
            _ => Err("this time is an interval, infinite, or outside the years 1 to 9999".into()),
        }
    }

    fn add(&self, count: INT, seconds_each: INT) -> ScriptResult<Dynamic> {
        let start = self.in_utc()?;
        let duration = count.checked_mul(seconds_each).map(SignedDuration::from_secs);
        let sum = duration.and_then(|duration| start.checked_add(duration).ok());
        let sum = sum
            .filter(|sum| sum.year() > 0)
            .ok_or("the sum is outside the years 1 to 9999")?;

        let clock = self.clock.map(|_| Clock::Shifted);
        Ok(Self::with_clock(self.kind, &time_text(self.kind, sum), clock))
    }
}

fn parse_timestamp(text: &str) -> ScriptResult<Dynamic> {
    let value = TimeValue::parse_or_text(Kind::TimestampTz, text);
    if !value.is::<TimeValue>() {
        return Err("this text is not a date or a timestamp, such as 2026-01-31 12:00:00+01".into());
    }
    Ok(value)
}

pub(super) fn register(engine: &mut Engine) {
    type Part = fn(DateTime) -> INT;
    let parts: [(&str, Part); 6] = [
        ("year", |time| time.year().into()),
        ("month", |time| time.month().into()),
        ("day", |time| time.day().into()),
        ("hour", |time| time.hour().into()),
        ("minute", |time| time.minute().into()),
        ("second", |time| time.second().into()),
    ];
    engine.register_type_with_name::<TimeValue>("time");
    for (name, part) in parts {
        engine.register_get(name, move |time: &mut TimeValue| time.in_utc().map(part));
    }
    engine
        .register_fn("to_string", |time: TimeValue| time.text)
        .register_fn("now", || {
            trace::note_unrepeatable();
            TimeValue::with_clock(Kind::TimestampTz, &Time::now().as_text(), Some(Clock::Now))
        })
        .register_fn("add_days", |time: TimeValue, days: INT| time.add(days, 86_400))
        .register_fn("add_seconds", |time: TimeValue, seconds: INT| time.add(seconds, 1))
        .register_fn("format", |time: TimeValue, format: &str| -> ScriptResult<String> {
            Ok(jiff::fmt::strtime::format(format, time.in_utc()?).map_err(|error| error.to_string())?)
        })
        .register_fn("timestamp", |time: TimeValue| time)
        .register_fn("timestamp", parse_timestamp);
}
