//! The same detector on one thread.

use super::Keypoint;

struct Plane {
    w: usize,
    h: usize,
    values: Vec<i64>,
}

impl Plane {
    fn new(w: usize, h: usize, value: impl Fn(i64, i64) -> i64) -> Self {
        Self { w, h, values: (0..w * h).map(|at| value((at % w) as i64, (at / w) as i64)).collect() }
    }

    /// The nearest pixel that there is.
    fn at(&self, x: i64, y: i64) -> i64 {
        self.values[y.clamp(0, self.h as i64 - 1) as usize * self.w + x.clamp(0, self.w as i64 - 1) as usize]
    }

    fn is_inside(&self, x: i64, y: i64) -> bool {
        (2..self.w as i64 - 2).contains(&x) && (2..self.h as i64 - 2).contains(&y)
    }

    fn halved(&self) -> Self {
        let block = |x, y| self.at(x, y) + self.at(x + 1, y) + self.at(x, y + 1) + self.at(x + 1, y + 1);
        Self::new(self.w / 2, self.h / 2, |x, y| (block(2 * x, 2 * y) + 2) / 4)
    }

    fn corner_strength(&self) -> Self {
        let gx = Self::new(self.w, self.h, |x, y| self.at(x + 1, y) - self.at(x - 1, y));
        let gy = Self::new(self.w, self.h, |x, y| self.at(x, y + 1) - self.at(x, y - 1));
        Self::new(self.w, self.h, |x, y| {
            let sum = |a: &Self, b: &Self| window(x, y).map(|(x, y)| a.at(x, y) * b.at(x, y)).sum::<i64>();
            let [xx, yy, xy] = [sum(&gx, &gx), sum(&gy, &gy), sum(&gx, &gy)];
            let measure = xx * yy - xy * xy - (xx + yy).pow(2) / 16;
            if self.is_inside(x, y) { measure.max(0) / 4096 } else { 0 }
        })
    }

    /// Whether it is the first of the greatest in its window.
    fn is_peak(&self, x: i64, y: i64) -> bool {
        self.is_inside(x, y) && window(x, y).min_by_key(|&(x, y)| -self.at(x, y)) == Some((x, y))
    }

    fn descriptor(&self, x: i64, y: i64, scale: i64) -> u64 {
        let offsets = || (-7..=7).step_by(2).map(|offset| offset * scale);
        let pairs = offsets().flat_map(|dy| offsets().map(move |dx| (dx, dy)));
        let is_brighter = |(dx, dy)| self.at(x + dx, y + dy) > self.at(x - dy, y + dx);
        pairs.map(is_brighter).enumerate().map(|(bit, is_set)| u64::from(is_set) << bit).sum()
    }
}

/// The 3 x 3 pixels around one, row by row.
fn window(x: i64, y: i64) -> impl Iterator<Item = (i64, i64)> {
    (0..9).map(move |n| (x + n % 3 - 1, y + n / 3 - 1))
}

/// In ascending order.
pub fn keypoints(photo: &[u8], w: usize, h: usize, levels: usize, threshold: i32) -> Vec<Keypoint> {
    let photo = Plane { w, h, values: photo.iter().map(|&pixel| pixel.into()).collect() };
    let blurred = |x, y| window(x, y).zip([1, 2, 1, 2, 4, 2, 1, 2, 1]).map(|((x, y), k)| k * photo.at(x, y));
    let soft = Plane::new(w, h, |x, y| (blurred(x, y).sum::<i64>() + 8) / 16);
    let pyramid: Vec<_> =
        std::iter::successors(Some(soft), |finer| Some(finer.halved())).take(levels).collect();

    let mut found = Vec::new();
    for (level, image) in (0..).zip(&pyramid) {
        let strength = image.corner_strength();
        for (x, y) in (0..image.h as i64).flat_map(|y| (0..image.w as i64).map(move |x| (x, y))) {
            if strength.at(x, y) > threshold.into() && strength.is_peak(x, y) {
                let point = [x << level, y << level, level, strength.at(x, y)].map(|value| value as i32);
                found.push(Keypoint {
                    point,
                    descriptor: pyramid[0].descriptor(x << level, y << level, 1 << level),
                });
            }
        }
    }
    found.sort();
    found
}
