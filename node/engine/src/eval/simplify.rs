//! Rewrites a filter so that an index can see its constants, without changing the rows that pass it.

use std::borrow::Cow;

use dunlin_plan::{Arithmetic, Comparison, Datum, Expr, Function, library};

use super::{Env, Meter};

/// More than the relative error of an operation on doubles together with its inverse.
const SLACK: f64 = 8.0 * f64::EPSILON;

/// Works out what is the same for every row.
pub(crate) fn folded(filter: &Expr) -> Cow<'_, Expr> {
    let value = |expr: &Expr| Env::bare(0, &Meter::unlimited()).value(expr, &[]);
    match filter.any(&mut is_constant_call) {
        true => {
            Cow::Owned(filter.replaced(|expr| is_constant_call(expr).then(|| Expr::Constant(value(expr)))))
        }
        false => Cow::Borrowed(filter),
    }
}

/// Also adds to a comparison such as `price - 12.5 < 1` or `price > mean * 1.1` what it implies for a term that has no
/// constant, and that other rules therefore have too.
pub(crate) fn indexable(filter: &Expr) -> Cow<'_, Expr> {
    let filter = folded(filter);
    match filter.any(&mut |expr| matches!(expr, Expr::Arithmetic(..))) {
        true => Cow::Owned(filter.replaced(solved)),
        false => filter,
    }
}

fn is_constant_call(expr: &Expr) -> bool {
    let operands = expr.operands();
    !operands.is_empty()
        && operands.iter().all(|operand| matches!(operand, Expr::Constant(_)))
        && expr.is_pure()
}

fn compare(comparison: Comparison, term: &Expr, value: Datum) -> Expr {
    Expr::Compare(comparison, Box::new([term.clone(), Expr::Constant(value)]))
}

fn operation(operator: Arithmetic, left: &Expr, right: &Expr) -> Expr {
    Expr::Arithmetic(operator, Box::new([left.clone(), right.clone()]))
}

fn solved(expr: &Expr) -> Option<Expr> {
    let Expr::Compare(comparison, operands) = expr else { return None };
    let (term, comparison, value) = match &**operands {
        [term, Expr::Constant(value)] => (term, *comparison, value),
        [Expr::Constant(value), term] => (term, comparison.mirrored(), value),
        [left, right] => {
            let implied = separated(left, *comparison, right)
                .or_else(|| separated(right, comparison.mirrored(), left))?;
            return Expr::all_of([implied, expr.clone()]);
        }
    };
    if let Datum::Double(value) = value {
        let (term, bounds) = bounds_of(term, comparison, value.get())?;
        let sides = [Comparison::GreaterOrEqual, Comparison::LessOrEqual].into_iter().zip(bounds);
        let implied = sides
            .filter(|(_, bound)| bound.is_finite())
            .map(|(side, bound)| compare(side, term, Datum::double(bound)));
        return Expr::all_of(implied.chain([expr.clone()]));
    }
    // Whole numbers wrap around, so only an equality can be solved.
    let (operator, term, constant, is_first) = step(term).filter(|_| comparison == Comparison::Equal)?;
    let (sum, constant) = (value.as_i64()?, constant.as_i64()?);
    let solution = match (operator, is_first) {
        (Arithmetic::Add, _) => sum.wrapping_sub(constant),
        (Arithmetic::Subtract, false) => sum.wrapping_add(constant),
        (Arithmetic::Subtract, true) => constant.wrapping_sub(sum),
        _ => return None,
    };
    Some(compare(comparison, term, Datum::Long(solution).to_number(value.ty()?)))
}

/// What a comparison of doubles implies, if `right` is a term with a constant, with a multiple of another, or both.
///
/// A double that is beyond a rounded sum is beyond the exact sum too. That is not so for one that equals it.
fn separated(left: &Expr, comparison: Comparison, right: &Expr) -> Option<Expr> {
    let has_constant = |expr: &Expr| expr.any(&mut |expr| expr.is_constant());
    let Expr::Arithmetic(operator @ (Arithmetic::Add | Arithmetic::Subtract), operands) = right else {
        return ratio(left, comparison, right);
    };
    let loose = match comparison {
        Comparison::Less => Comparison::LessOrEqual,
        Comparison::Greater => Comparison::GreaterOrEqual,
        _ => return None,
    };
    let (term, comparison, rest) = match (operator, &**operands) {
        (Arithmetic::Add, [rest, other] | [other, rest]) if !has_constant(other) => {
            (operation(Arithmetic::Subtract, left, other), loose, rest)
        }
        (_, [other, rest]) if !has_constant(other) => {
            (operation(Arithmetic::Subtract, other, left), loose.mirrored(), rest)
        }
        (Arithmetic::Subtract, [rest, other]) if !has_constant(other) => {
            (operation(Arithmetic::Add, left, other), loose, rest)
        }
        _ => return None,
    };
    match rest {
        Expr::Constant(value @ Datum::Double(_)) => Some(compare(comparison, &term, value.clone())),
        _ => ratio(&term, comparison, rest),
    }
}

/// What a comparison of doubles implies if `right` is a multiple of a term. Division by zero gives null, so each ratio
/// speaks for one sign.
fn ratio(left: &Expr, comparison: Comparison, right: &Expr) -> Option<Expr> {
    let (Arithmetic::Multiply, term, Datum::Double(factor), _) = step(right)? else { return None };
    let (factor, number) = (Some(factor.get()).filter(|&factor| is_tame(factor))?, Datum::double);
    let (side, slack) = match comparison {
        Comparison::Less | Comparison::LessOrEqual => (Comparison::LessOrEqual, SLACK * factor.abs()),
        Comparison::Greater | Comparison::GreaterOrEqual => {
            (Comparison::GreaterOrEqual, -SLACK * factor.abs())
        }
        Comparison::Equal | Comparison::NotEqual => return None,
    };
    let over = |function| {
        operation(
            Arithmetic::Divide,
            left,
            &Expr::Call(function, Box::new([term.clone(), Expr::Constant(number(0.0))])),
        )
    };
    let at_least = |bound| compare(Comparison::GreaterOrEqual, term, number(bound));
    let at_most = |bound| compare(Comparison::LessOrEqual, term, number(bound));
    Some(Expr::Or(Box::new([
        compare(side, &over(Function::Maximum), number(factor + slack)),
        compare(side.mirrored(), &over(Function::Minimum), number(factor - slack)),
        Expr::And(Box::new([at_least(-1e-200), at_most(1e-200)])),
        at_least(1e200),
        at_most(-1e200),
    ])))
}

/// Products and quotients of such numbers neither overflow nor lose digits to underflow.
fn is_tame(number: f64) -> bool {
    (1e-100..1e100).contains(&number.abs())
}

/// An operation on a term and a constant, and whether the constant comes first.
fn step(expr: &Expr) -> Option<(Arithmetic, &Expr, &Datum, bool)> {
    let Expr::Arithmetic(operator, operands) = expr else { return None };
    match &**operands {
        [term, Expr::Constant(value)] => Some((*operator, term, value, false)),
        [Expr::Constant(value), term] => Some((*operator, term, value, true)),
        _ => None,
    }
}

/// The innermost term that the comparison bounds, with bounds that are a little too wide.
fn bounds_of(mut term: &Expr, comparison: Comparison, value: f64) -> Option<(&Expr, [f64; 2])> {
    let mut bounds = match comparison {
        Comparison::NotEqual => return None,
        Comparison::Equal => [value; 2],
        Comparison::Less | Comparison::LessOrEqual => [f64::NEG_INFINITY, value],
        Comparison::Greater | Comparison::GreaterOrEqual => [value, f64::INFINITY],
    };
    let mut found = None;
    loop {
        if let Expr::Call(Function::Library(place), operands) = term
            && library::get(*place).is_some_and(|entry| entry.name == "math:abs")
        {
            (term, bounds) = (&operands[0], [-bounds[1], bounds[1]]);
        } else if let Some((operator, inner, Datum::Double(constant), is_first)) = step(term)
            && let Some(inverse) = invert(bounds, operator, constant.get(), is_first)
        {
            (term, bounds, found) = (inner, inverse, Some((inner, inverse)));
        } else {
            return found;
        }
    }
}

fn invert([low, high]: [f64; 2], operator: Arithmetic, constant: f64, is_first: bool) -> Option<[f64; 2]> {
    if !is_tame(constant)
        || ![low, high].iter().all(|&bound| is_tame(bound) || bound == 0.0 || bound.is_infinite())
    {
        return None;
    }
    let ([low, high], size) = match (operator, is_first) {
        (Arithmetic::Add, _) => ([low - constant, high - constant], constant.abs()),
        (Arithmetic::Subtract, false) => ([low + constant, high + constant], constant.abs()),
        (Arithmetic::Subtract, true) => ([constant - high, constant - low], constant.abs()),
        (Arithmetic::Multiply, _) if constant > 0.0 => ([low / constant, high / constant], 1e-80),
        (Arithmetic::Multiply, _) => ([high / constant, low / constant], 1e-80),
        (Arithmetic::Divide, false) if constant > 0.0 => ([low * constant, high * constant], 1e-80),
        (Arithmetic::Divide, false) => ([high * constant, low * constant], 1e-80),
        _ => return None,
    };
    let slack = |bound: f64| if bound.is_finite() { SLACK * (bound.abs() + size) } else { 0.0 };
    Some([low - slack(low), high + slack(high)])
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPARISONS: [Comparison; 5] = [
        Comparison::Equal,
        Comparison::Less,
        Comparison::LessOrEqual,
        Comparison::Greater,
        Comparison::GreaterOrEqual,
    ];
    const OPERATORS: [Arithmetic; 4] =
        [Arithmetic::Add, Arithmetic::Subtract, Arithmetic::Multiply, Arithmetic::Divide];

    fn number(random: &mut fastrand::Rng, is_whole: bool) -> Datum {
        if is_whole {
            return Datum::int(*random.choice(&[0, 1, -7, 100, i32::MAX, i32::MIN]).unwrap());
        }
        let size = random
            .choice([0.0, 0.1, 1.0, 3.0, 1e16, 1e-99, 1e99, 1e-320, 1e308, f64::INFINITY, f64::NAN])
            .unwrap();
        Datum::double(size * random.choice([1.0, -1.0, 0.7, -1.3]).unwrap())
    }

    /// Most comparisons are with the term's own value in the row or a neighbour, where rounding decides.
    #[test]
    fn solving_a_comparison_never_changes_its_answer() {
        let (mut random, meter, mut changed) = (fastrand::Rng::with_seed(1), Meter::unlimited(), 0);
        let env = Env::bare(0, &meter);
        for _ in 0..100_000 {
            let is_whole = random.u8(..4) == 0;
            let (mut row, mut term) = ([(); 4].map(|()| number(&mut random, is_whole)), Expr::field(0, 0));
            for _ in 0..random.u8(1..4) {
                let other = if random.u8(..3) == 0 {
                    Expr::field(0, 1)
                } else {
                    Expr::Constant(number(&mut random, is_whole))
                };
                let mut operands = [term, other];
                random.shuffle(&mut operands);
                term = Expr::Arithmetic(random.choice(OPERATORS).unwrap(), Box::new(operands));
            }
            row[2] = match (random.u8(..4), env.value(&term, &row)) {
                (0, Datum::Double(value)) => Datum::double(value.get().next_up()),
                (1, Datum::Double(value)) => Datum::double(value.get().next_down()),
                (2, value) => value,
                _ => number(&mut random, is_whole),
            };
            let mut operands =
                [term, if random.bool() { Expr::field(0, 2) } else { Expr::Constant(row[2].clone()) }];
            random.shuffle(&mut operands);
            let filter = Expr::Compare(random.choice(COMPARISONS).unwrap(), Box::new(operands));
            let simple = indexable(&filter);
            changed += usize::from(*simple != filter);
            assert_eq!(
                env.passes(Some(&simple), &row),
                env.passes(Some(&filter), &row),
                "{filter:?} on {row:?}"
            );
        }
        assert!(changed > 10_000, "{changed}");
    }
}
