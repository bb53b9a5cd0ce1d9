//! Which round takes a waiting mark, which events go with it, and what is dropped.
//! client/rrproto_client/device/late.py makes the same decisions.
//!
//! Rule 23: marks, claims, clocks and the listing decide which rounds get a report. Events follow
//! the marks, and nothing that decides a report reads them.

use std::collections::BTreeSet;

use crate::clocks::Clocks;
use crate::period::Periods;
use crate::proto::device::State;
use crate::task::Task;

/// The periods whose marks and whose events make one report.
#[derive(Clone)]
pub struct Taken {
    pub marks: BTreeSet<i64>,
    /// Those, and each period whose events have waited for one of these marks.
    pub events: BTreeSet<i64>,
}

impl State {
    /// What an unused round takes, if it takes a mark. `open` has the spans of the open rounds.
    pub fn taken_by(
        &self,
        name: &str,
        periods: &Periods,
        number: i64,
        open: &[(i64, i64)],
        clocks: Clocks,
    ) -> Option<Taken> {
        let marked = self.marked_periods(name, periods);
        let is_late = |period: i64| {
            let (start_ms, end_ms) = periods.span_ms(period);
            // Rule 30: one clock's word alone moves nothing to another period.
            periods.closes_at_ms(period) <= clocks.earlier_ms + periods.margin_ms()
                && !open.iter().any(|span| span.0 < end_ms && start_ms < span.1)
        };
        // A mark in a period that has had its report causes no other. Its events join the next.
        let (spent, mut marks): (BTreeSet<_>, BTreeSet<_>) = marked
            .range(..=number)
            .partition(|&&period| self.is_claimed(name, periods.span_ms(period)));
        marks.retain(|&period| period == number || is_late(period));
        // An event without a mark waits one period.
        let waiting = marks.iter().map(|period| period - 1).filter(|each| !marked.contains(each));
        let events = waiting.chain(marks.union(&spent).copied()).collect();
        (!marks.is_empty()).then_some(Taken { marks, events })
    }

    /// Deletes what no round will take, and returns how many periods that was.
    pub fn drop_stale(&mut self, task: &Task, periods: &Periods, clocks: Clocks) -> u32 {
        let name = &task.name;
        // Rule 30: one clock's word alone deletes nothing.
        let oldest = if task.is_standing() {
            let windows = periods.windows(task.per);
            periods.at(windows.start_ms(windows.at(clocks.earlier_ms) - 1))
        } else {
            periods.at(clocks.earlier_ms).min(0)
        };
        let (marked, running) = (self.marked_periods(name, periods), periods.at(clocks.earlier_ms));
        let is_unclaimed = |period: &&i64| !self.is_claimed(name, periods.span_ms(**period));
        let mut dropped: BTreeSet<_> =
            marked.range(..oldest).filter(is_unclaimed).copied().collect();
        self.marks.retain(|mark| mark.task_name != *name || periods.at(mark.at_ms) >= oldest);
        let may_meet_a_mark = |period: i64| {
            period + 1 >= running || marked.contains(&period) || marked.contains(&(period + 1))
        };
        let stale = self.summaries.extract_if(.., |summary| {
            let period = periods.at(summary.at_ms);
            summary.task_name == *name && (period < oldest || !may_meet_a_mark(period))
        });
        dropped.extend(stale.map(|summary| periods.at(summary.at_ms)));
        dropped.len() as u32
    }

    fn marked_periods(&self, name: &str, periods: &Periods) -> BTreeSet<i64> {
        let marks = self.marks.iter().filter(|mark| mark.task_name == name);
        marks.map(|mark| periods.at(mark.at_ms)).collect()
    }
}
