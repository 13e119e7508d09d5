//! Does without the registers that the kernel does not show for a thread that is left asleep.

use std::collections::BTreeSet;

use hangprobe_instructions::Flow;
use hangprobe_model::{CodeAddress, FoundBy, Registers};

use crate::checks::Trial;
use crate::code::Call;
use crate::flow::{State, Tracked};
use crate::guess::SCAN_SIZE;
use crate::step::{Frame, Precision, Walker};
use crate::table;

/// Fortran puts arrays of megabytes on the stack.
const RECORD_SEARCH_SIZE: u64 = 16 << 20;

impl Walker<'_> {
    /// For a frame whose size varies.
    pub fn without_frame_pointer(&mut self, frame: &Frame) -> Option<Frame> {
        let doubted = self
            .by_doubted_frame_pointer(frame)
            .filter(|caller| self.trial(caller, None) != Trial::Fails);
        doubted.or_else(|| self.by_only_record(frame))
    }

    pub fn by_doubted_frame_pointer(&mut self, frame: &Frame) -> Option<Frame> {
        let value = frame
            .doubted_frame_pointer
            .filter(|&value| value >= frame.sp())?;
        let caller = self
            .with_frame_pointer(frame, value, FoundBy::FramePointer)
            .ok()?;
        self.may_have_called(&caller, &frame.place)
            .then_some(caller)
    }

    /// An uninitialized array may hold the record of an earlier call of the same function, and nothing tells that from
    /// recursion. So a record counts only if no other follows a call to this function.
    fn by_only_record(&mut self, frame: &Frame) -> Option<Frame> {
        let entry = frame.place.function.as_ref()?.start;
        let mut candidates = self.return_addresses(frame.sp(), RECORD_SEARCH_SIZE);
        let mut found = None;
        while let Some((slot, address)) = candidates.next(self) {
            if !matches!(self.code.place(CodeAddress::Return(address)).call, Call::To { target, .. } if target == entry)
            {
                continue;
            }
            let Ok(caller) =
                self.with_frame_pointer(frame, slot.wrapping_sub(8), FoundBy::FrameRecord)
            else {
                continue;
            };
            if caller.place.address.value() != address || caller.sp() <= slot {
                continue;
            }
            match self.trial(&caller, None) {
                Trial::Fails => continue,
                Trial::GoesOn { top: Some(top) } if top > slot => {
                    candidates.end = candidates.end.min(top)
                }
                _ => {}
            }
            // A frame that realigns the stack holds a second copy of its return address.
            if found
                .as_ref()
                .is_some_and(|first: &Frame| first.sp() != caller.sp())
            {
                return None;
            }
            found.get_or_insert(caller);
        }
        found.filter(|_| candidates.slot >= candidates.end)
    }

    /// For a leaf function on Arm. Its caller's frame record holds the return address after the caller's caller's
    /// call. That call names the caller, whose code shows where it calls the leaf.
    pub fn without_link_register(&mut self, frame: &Frame) -> Option<Frame> {
        let cfa = table::cfa(frame.place.rule.as_ref()?, &frame.registers, self.stack).ok()?;
        let mut candidates = self.return_addresses(cfa, SCAN_SIZE);
        while let Some((slot, address)) = candidates.next(self) {
            let sites = match self.code.place(CodeAddress::Return(address)).call {
                Call::To { target, .. } => self.call_sites(frame, target, cfa, slot),
                _ => Vec::new(),
            };
            if let Some(first) = sites.first()
                && sites
                    .iter()
                    .all(|site| site.place.function == first.place.function)
                && self.trial(first, None) != Trial::Fails
            {
                let precision = if sites.len() == 1 {
                    Precision::Exact
                } else {
                    Precision::FunctionOnly
                };
                return Some(Frame {
                    precision,
                    ..first.clone()
                });
            }
            // The caller was called through a pointer, or is one of several functions.
            if let Some(outer) = self.by_record(slot.wrapping_sub(8), FoundBy::Scan)
                && (!sites.is_empty() || self.may_have_called(&outer, &frame.place))
                && matches!(self.trial(&outer, None), Trial::GoesOn { .. })
            {
                return Some(Frame {
                    precision: Precision::AfterGap,
                    ..outer
                });
            }
        }
        None
    }

    /// The calls to `frame` that the code at `entry` can make with its stack pointer at `sp` and its link in `slot`.
    fn call_sites(&mut self, frame: &Frame, entry: u64, sp: u64, slot: u64) -> Vec<Frame> {
        let fits = |state: &State| {
            let distance = state.home(Tracked::Link).minus(state.value(Tracked::Stack));
            distance.is_none_or(|distance| sp.wrapping_add_signed(distance) == slot)
        };
        // Within the function's extent its switches are followed, and without it its tail calls.
        let mut ends = BTreeSet::new();
        for extent in [
            self.code.place(CodeAddress::Exact(entry)).function.clone(),
            None,
        ] {
            let Some(paths) = self.code.paths(entry, State::at_entry(), extent) else {
                return Vec::new();
            };
            ends.extend(
                paths
                    .with_flow(Flow::Call)
                    .filter(|(_, state)| fits(state))
                    .map(|(end, _)| end),
            );
        }

        let site = |end| {
            let site = self.returning(Registers::at(end, sp), FoundBy::Scan).ok()?;
            let site = Frame {
                doubted_frame_pointer: slot.checked_sub(8),
                ..site
            };
            self.may_have_called(&site, &frame.place).then_some(site)
        };
        let mut sites: Vec<_> = ends.into_iter().filter_map(site).collect();
        let is_direct = |site: &Frame| matches!(site.place.call, Call::To { target, .. } if frame.place.holds(target));
        if sites.iter().any(is_direct) {
            sites.retain(is_direct);
        }
        sites
    }
}
