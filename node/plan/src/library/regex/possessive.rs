//! `a++` never gives back what it took, which an automaton cannot express. But it means the same as `a+` where nothing
//! that follows can begin with an `a`, and that is how it is mostly used.

use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind, Look};

use super::classes::{LINE_ENDS, everything, range, ranges};

/// A possessive repetition is marked as a group of this number, which no written group has.
pub(super) const MARK: u32 = 0;

/// Whether each marked repetition means the same as a greedy one. `next` is what can come after `hir`.
pub(super) fn are_all_greedy(hir: &Hir, next: &ClassUnicode) -> bool {
    match hir.kind() {
        HirKind::Capture(group) if group.index == MARK => {
            let HirKind::Repetition(repetition) = group.sub.kind() else {
                return is_one_character(&group.sub);
            };
            let mut both = first(&repetition.sub, next);
            both.intersect(next);
            is_one_character(&repetition.sub) && both.ranges().is_empty()
        }
        HirKind::Repetition(repetition) if repetition.max != Some(1) => {
            are_all_greedy(&repetition.sub, &union(first(&repetition.sub, next), next))
        }
        HirKind::Concat(parts) => {
            let before = |next, part| are_all_greedy(part, &next).then(|| first(part, &next));
            parts.iter().rev().try_fold(next.clone(), before).is_some()
        }
        other => other.subs().iter().all(|sub| are_all_greedy(sub, next)),
    }
}

fn is_one_character(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().count() == 1,
        other => matches!(other, HirKind::Class(_)),
    }
}

fn union(mut one: ClassUnicode, other: &ClassUnicode) -> ClassUnicode {
    one.union(other);
    one
}

/// The characters before which `hir`, and then one of `next`, can match.
fn first(hir: &Hir, next: &ClassUnicode) -> ClassUnicode {
    match hir.kind() {
        HirKind::Empty => next.clone(),
        HirKind::Literal(literal) => {
            String::from_utf8_lossy(&literal.0).chars().next().map_or_else(everything, |it| range(it, it))
        }
        HirKind::Class(Class::Unicode(class)) => class.clone(),
        HirKind::Look(Look::End | Look::EndCRLF) => ranges(LINE_ENDS),
        HirKind::Class(_) | HirKind::Look(_) => everything(),
        HirKind::Capture(group) => first(&group.sub, next),
        HirKind::Repetition(repetition) if repetition.min == 0 => union(first(&repetition.sub, next), next),
        HirKind::Repetition(repetition) => first(&repetition.sub, next),
        HirKind::Concat(parts) => parts.iter().rev().fold(next.clone(), |next, part| first(part, &next)),
        HirKind::Alternation(branches) => {
            branches.iter().fold(ClassUnicode::empty(), |all, branch| union(all, &first(branch, next)))
        }
    }
}
