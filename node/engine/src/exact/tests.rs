use fastrand::Rng;
use serde_json::json;

use super::{ExactMoments, ExactSum};

fn of(values: &[f64]) -> (ExactSum, ExactMoments) {
    let (mut sum, mut moments) = (ExactSum::default(), ExactMoments::default());
    for &value in values {
        sum.change(value, 1);
        moments.change(value, 1);
    }
    (sum, moments)
}

fn price(rng: &mut Rng) -> f64 {
    f64::from(rng.i32(-1_000_000..1_000_000)) / 100.0
}

fn any_value(rng: &mut Rng) -> f64 {
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    sign * match rng.u32(..30) {
        0 => [f64::NAN, f64::INFINITY, f64::MAX, 0.0][rng.usize(..4)],
        1 => f64::from_bits(rng.u64(..)),
        2 => f64::from_bits(rng.u64(..1 << 54)),
        3..8 => libm::scalbn(rng.f64(), rng.i32(-70..70)),
        8..12 => libm::scalbn(1.0, rng.i32(-60..60)),
        _ => price(rng),
    }
}

/// Adds with one counter for each binary place, and has the standard library round the result.
fn model_total(values: &[f64]) -> f64 {
    if values.iter().any(|value| !value.is_finite()) {
        return values.iter().filter(|value| !value.is_finite()).sum();
    }
    for sign in [1.0, -1.0] {
        let mut places = vec![0i64; 2200];
        for value in values.iter().map(|value| value * sign) {
            let (fraction, exponent) = libm::frexp(value);
            let exponent = (exponent - 53).max(-1074);
            if fraction != 0.0 {
                places[(exponent + 1074) as usize] += libm::scalbn(value, -exponent) as i64;
            }
        }
        let mut carry = 0;
        for place in &mut places {
            carry += *place;
            (*place, carry) = (carry & 1, carry >> 1);
        }
        if carry == 0 {
            let cut = places.iter().rposition(|&bit| bit == 1).unwrap_or(0).saturating_sub(100);
            let top = places[cut..].iter().rev().fold(0u128, |top, &bit| top * 2 + bit as u128);
            let sticky = u128::from(places[..cut].contains(&1));
            return sign * libm::scalbn((top | sticky) as f64, cut as i32 - 1074);
        }
    }
    unreachable!("a sum or its negation is not negative")
}

fn same(left: f64, right: f64) -> bool {
    left.to_bits() == right.to_bits() || (left.is_nan() && right.is_nan())
}

#[test]
fn results_depend_on_the_present_values_alone() {
    let (mut wide, mut fast) = (0, 0);
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let (mut sum, mut moments) = of(&[]);
        let mut present = Vec::new();
        for _ in 0..300 {
            let (value, by) = if present.len() > rng.usize(..12) {
                (present.swap_remove(rng.usize(..present.len())), -1)
            } else {
                present.push(any_value(&mut rng));
                (present[present.len() - 1], 1)
            };
            sum.change(value, by);
            moments.change(value, by);
            assert!(same(sum.total(), model_total(&present)), "seed {seed}: {present:?}");
            assert_eq!((sum.count(), moments.count()), (present.len() as i64, present.len() as i64));
            assert!(same(sum.mean(), moments.mean()), "seed {seed}: {present:?}");
            if sum.total().is_finite() {
                assert!(same(sum.mean(), sum.total() / present.len() as f64));
            }

            rng.shuffle(&mut present);
            let fresh = of(&present);
            assert_eq!((sum.to_stored(), moments.to_stored()), (fresh.0.to_stored(), fresh.1.to_stored()));
            assert!(same(moments.deviation(), fresh.1.deviation()), "seed {seed}: {present:?}");
            assert_eq!(
                sum.heap_bytes() > 0 && present.len() < 2,
                present.len() == 1 && !present[0].is_finite()
            );
            *if moments.heap_bytes() > 0 { &mut wide } else { &mut fast } += 1;

            if rng.u32(..20) == 0 {
                let bytes = postcard::to_stdvec(&(sum.to_stored(), moments.to_stored())).unwrap();
                let stored = postcard::from_bytes::<(_, _)>(&bytes).unwrap();
                sum = ExactSum::from_stored(stored.0).unwrap();
                moments = ExactMoments::from_stored(stored.1).unwrap();
            }
        }
    }
    assert!(wide > 1000 && fast > 1000, "{wide} wide, {fast} fast");
}

#[test]
fn the_deviation_is_accurate_at_every_scale() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let (base, noise) = (rng.i64(..) >> rng.u32(13..64), 1i64 << rng.u32(..50));
        let units: Vec<i128> = (0..rng.usize(1..20)).map(|_| (base + rng.i64(0..noise)).into()).collect();
        let count = units.len() as i128;
        let spread =
            count * units.iter().map(|unit| unit * unit).sum::<i128>() - units.iter().sum::<i128>().pow(2);
        let exponent = [-1074, -600, -23, 0, 960][rng.usize(..5)];
        let values: Vec<f64> = units.iter().map(|&unit| libm::scalbn(unit as f64, exponent)).collect();
        let expected = libm::scalbn((spread as f64).sqrt() / count as f64, exponent);
        assert!(of(&values).1.deviation().to_bits().abs_diff(expected.to_bits()) <= 1, "{values:?}");
    }
}

#[test]
fn extremes_have_their_mathematical_results() {
    let (sum, moments) = of(&[f64::MAX; 4]);
    assert_eq!((sum.total(), sum.mean(), moments.deviation()), (f64::INFINITY, f64::MAX, 0.0));
    assert_eq!(of(&[f64::MAX, f64::MIN]).1.deviation(), f64::MAX);
    assert_eq!(of(&[1e300, 1e-300]).1.deviation(), 5e299);
    assert_eq!(of(&[0.1; 7]).1.deviation(), 0.0);
    assert!(of(&[1.0, f64::INFINITY]).1.deviation().is_nan());
    assert!(same(of(&[-0.0]).0.total(), 0.0));
    // A tie goes to the even neighbour, and the least excess decides against it.
    assert_eq!(of(&[1.0, f64::EPSILON / 2.0]).0.total(), 1.0);
    assert_eq!(of(&[1.0, f64::EPSILON / 2.0, 5e-324]).0.total(), 1.0 + f64::EPSILON);
}

#[test]
fn ordinary_data_needs_no_heap_once_an_outlier_has_left() {
    assert!(size_of::<ExactSum>() <= 40);
    let mut rng = Rng::with_seed(2);
    let (mut sum, mut moments) = of(&[0.01, 1e300]);
    assert!(sum.heap_bytes() > 0 && moments.heap_bytes() > 0);
    sum.change(1e300, -1);
    moments.change(1e300, -1);
    for _ in 0..100_000 {
        assert_eq!((sum.heap_bytes(), moments.heap_bytes()), (0, 0));
        let value = price(&mut rng).abs();
        sum.change(value, 1);
        moments.change(value, 1);
    }
}

#[test]
fn older_states_carry_on() {
    let mut sum = ExactSum::from_parts(3, &[1e-30, 1e30], 1, 1);
    assert!(sum.total().is_nan());
    sum.change(f64::NAN, -1);
    sum.change(1e30, -1);
    assert_eq!(sum.to_stored(), of(&[1e-30]).0.to_stored());

    assert_eq!(ExactMoments::from_welford(3, 3.0, 14.0).to_stored(), of(&[1.0, 2.0, 6.0]).1.to_stored());
    let mut spoilt = ExactMoments::from_welford(1, f64::NAN, f64::NAN);
    assert!(spoilt.deviation().is_nan());
    spoilt.change(4.0, -1);
    assert_eq!(spoilt.to_stored(), of(&[]).1.to_stored());
}

#[test]
fn nonsense_is_not_loaded() {
    let load = |negative: bool, offset: i32, limbs: &[u64]| {
        let number = json!({"negative": negative, "offset": offset, "limbs": limbs});
        let sum = json!({"finite": number, "negative_infinities": 0, "positive_infinities": 0});
        let moments = json!({"count": 1, "moments": {"sum": sum, "squares": number}});
        (
            ExactSum::from_stored(serde_json::from_value(json!({"count": 1, "sum": sum})).unwrap()).is_some(),
            ExactMoments::from_stored(serde_json::from_value(moments).unwrap()).is_some(),
        )
    };
    assert_eq!(load(false, 0, &[1]), (true, true));
    for (offset, limbs) in
        [(i32::MAX, &[1][..]), (i32::MIN, &[1]), (-17, &[1]), (0, &[0, 1]), (0, &[1, 0]), (1, &[])]
    {
        assert_eq!(load(false, offset, limbs), (false, false), "{offset} {limbs:?}");
    }
    assert_eq!(load(true, 0, &[]), (false, false));
}
