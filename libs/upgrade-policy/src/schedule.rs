//! Windows and freezes.
//!
//! A window is open whenever the clocks of its zone show a time inside it. So an hour that daylight
//! saving skips is missing from it, and an hour that comes twice is in it twice.

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use towline_kube_types::v1alpha1::{UpgradeFreeze, UpgradeWindow};

use crate::SpecError;
use crate::policy::given;

/// Enough to look more than a year ahead through daily windows.
const MAX_STEPS: usize = 2000;
const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    windows: Vec<Window>,
    freezes: Vec<Freeze>,
}

#[derive(Clone, Debug)]
struct Window {
    days: Vec<Weekday>,
    start: Time,
    end: Time,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
pub(crate) struct Freeze {
    start: Timestamp,
    pub(crate) end: Timestamp,
    pub(crate) reason: String,
}

/// The parts of a schedule that an upgrade has to wait for.
#[derive(Clone, Copy)]
pub(crate) struct Constraint<'a> {
    pub(crate) schedule: &'a Schedule,
    pub(crate) windows: bool,
    pub(crate) freezes: bool,
}

impl Schedule {
    pub(crate) fn new(
        windows: &[UpgradeWindow],
        freezes: &[UpgradeFreeze],
    ) -> Result<Self, SpecError> {
        Ok(Self {
            windows: windows.iter().enumerate().map(Window::new).collect::<Result<_, _>>()?,
            freezes: freezes.iter().enumerate().map(Freeze::new).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.windows.is_empty() && self.freezes.is_empty()
    }

    pub(crate) fn whole(&self) -> Constraint<'_> {
        Constraint { schedule: self, windows: true, freezes: true }
    }

    pub(crate) fn in_window(&self, at: Timestamp) -> bool {
        self.windows.is_empty() || self.windows.iter().any(|window| window.contains(at))
    }

    pub(crate) fn freeze(&self, at: Timestamp) -> Option<&Freeze> {
        self.freezes
            .iter()
            .filter(|freeze| (freeze.start..freeze.end).contains(&at))
            .max_by_key(|freeze| freeze.end)
    }

    /// Nothing opens or closes between `after` and this.
    pub(crate) fn next_edge(&self, after: Timestamp) -> Option<Timestamp> {
        let freezes = self
            .freezes
            .iter()
            .flat_map(|freeze| [freeze.start, freeze.end])
            .filter(|edge| *edge > after);
        freezes.chain(self.next_window_edge(after)).min()
    }

    fn next_window_edge(&self, after: Timestamp) -> Option<Timestamp> {
        self.windows.iter().filter_map(|window| window.next_edge(after)).min()
    }
}

/// Finds the first mistake in the windows of a Guest.
pub fn check_windows(windows: &[UpgradeWindow]) -> Result<(), SpecError> {
    Schedule::new(windows, &[]).map(drop)
}

/// The first moment from `at` on that all of them allow. `None` if they never agree.
pub(crate) fn opening(constraints: &[Constraint<'_>], mut at: Timestamp) -> Option<Timestamp> {
    for _ in 0..MAX_STEPS {
        let mut next = at;
        for Constraint { schedule, windows, freezes } in constraints {
            if let Some(freeze) = schedule.freeze(at).filter(|_| *freezes) {
                next = next.max(freeze.end);
            } else if *windows && !schedule.in_window(at) {
                next = next.max(schedule.next_window_edge(at)?);
            }
        }
        if next == at {
            return Some(at);
        }
        at = next;
    }
    None
}

impl Window {
    fn new((index, window): (usize, &UpgradeWindow)) -> Result<Self, SpecError> {
        let refuse = |field: &str, text: &str, wanted: &str| {
            SpecError::new(
                format!("windows[{index}].{field}"),
                format!("{text:.80?} is not {wanted}"),
            )
        };
        let day = |(place, text): (usize, &String)| {
            let text_is = |name: &&str| {
                [*name, &name[..3]]
                    .iter()
                    .any(|spelling| spelling.eq_ignore_ascii_case(text.trim()))
            };
            let found =
                DAYS.iter().zip(Weekday::Monday.cycle_forward()).find(|(name, _)| text_is(name));
            found.map(|(_, day)| day).ok_or_else(|| {
                refuse(&format!("days[{place}]"), text, "a day such as Mon or Saturday")
            })
        };
        let time = |field: &str, text: &str| match text.trim() {
            "24:00" if field == "end" => Ok(Time::midnight()),
            text => Time::strptime("%H:%M", text)
                .map_err(|_| refuse(field, text, "a time such as 22:30")),
        };
        let zone = given(window.time_zone.as_ref()).map_or(Ok(TimeZone::UTC), |name| {
            let found = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
            found.ok_or_else(|| refuse("timeZone", name, "an IANA time zone such as Europe/Berlin"))
        });
        Ok(Self {
            days: window.days.iter().enumerate().map(day).collect::<Result<_, _>>()?,
            start: time("start", &window.start)?,
            end: time("end", &window.end)?,
            zone: zone?,
        })
    }

    fn opens_on(&self, day: Weekday) -> bool {
        self.days.is_empty() || self.days.contains(&day)
    }

    fn contains(&self, at: Timestamp) -> bool {
        let local = self.zone.to_datetime(at);
        let (day, time) = (local.weekday(), local.time());
        if self.start < self.end {
            self.opens_on(day) && (self.start..self.end).contains(&time)
        } else {
            (self.opens_on(day) && time >= self.start)
                || (self.opens_on(day.previous()) && time < self.end)
        }
    }

    /// The next time that the clocks show its start or its end, on any day, or that they jump.
    fn next_edge(&self, after: Timestamp) -> Option<Timestamp> {
        let offset = self.zone.to_offset(after);
        let today: Date = offset.to_datetime(after).date();
        let moments = today
            .series(1.day())
            .take(2)
            .flat_map(|day| [self.start, self.end].map(|time| day.to_datetime(time)));
        let edges = moments.filter_map(|moment| offset.to_timestamp(moment).ok());
        let jump = self.zone.following(after).next().map(|jump| jump.timestamp());
        edges.chain(jump).filter(|edge| *edge > after).min()
    }
}

impl Freeze {
    fn new((index, freeze): (usize, &UpgradeFreeze)) -> Result<Self, SpecError> {
        let field = |name: &str| format!("freezes[{index}].{name}");
        let moment = |name: &str, text: &str| {
            let cause = |_| {
                format!(
                    "{text:.80?} is not a time with an offset, such as 2026-12-24T00:00:00+01:00"
                )
            };
            text.trim()
                .parse::<Timestamp>()
                .map_err(|error| SpecError::new(field(name), cause(error)))
        };
        let (start, end) = (moment("start", &freeze.start)?, moment("end", &freeze.end)?);
        if end <= start {
            return Err(SpecError::new(field("end"), "it is not after the start"));
        }
        Ok(Self { start, end, reason: freeze.reason.clone() })
    }
}
