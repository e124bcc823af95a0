//! The same detector on one thread, with a flood fill for the hysteresis.

pub fn canny(photo: &[u8], w: usize, h: usize, (low, high): (i32, i32)) -> Vec<u8> {
    let beside = |at: usize, dx: isize, dy: isize| {
        (at / w).saturating_add_signed(dy).min(h - 1) * w + (at % w).saturating_add_signed(dx).min(w - 1)
    };
    // Filters with `across` along rows, and then with `down` along columns.
    let filter = |image: &[i32], across: &[i32], down: &[i32]| -> Vec<i32> {
        let taps = |weights: &[i32]| (-(weights.len() as isize / 2)..).zip(weights.to_vec());
        let rows: Vec<i32> =
            (0..w * h).map(|at| taps(across).map(|(d, k)| k * image[beside(at, d, 0)]).sum()).collect();
        (0..w * h).map(|at| taps(down).map(|(d, k)| k * rows[beside(at, 0, d)]).sum()).collect()
    };
    let photo: Vec<_> = photo.iter().map(|&pixel| i32::from(pixel)).collect();
    let soft: Vec<_> =
        filter(&photo, &[1, 4, 6, 4, 1], &[1, 4, 6, 4, 1]).iter().map(|sum| sum / 256).collect();
    let (gx, gy) = (filter(&soft, &[-1, 0, 1], &[1, 2, 1]), filter(&soft, &[1, 2, 1], &[-1, 0, 1]));

    let size = |at: usize| gx[at].abs() + gy[at].abs();
    let is_ridge = |at: usize, least: i32| {
        let (dx, dy) = match (gx[at].abs(), gy[at].abs()) {
            (x, y) if 12 * y <= 5 * x => (1, 0),
            (x, y) if 12 * x <= 5 * y => (0, 1),
            _ => ((gx[at] * gy[at]).signum() as isize, 1),
        };
        size(at) >= least && size(at) > size(beside(at, -dx, -dy)) && size(at) >= size(beside(at, dx, dy))
    };
    let mut edges = vec![0; w * h];
    let mut stack: Vec<_> = (0..w * h).filter(|&at| is_ridge(at, high)).collect();
    while let Some(at) = stack.pop() {
        if edges[at] == 0 && is_ridge(at, low) {
            edges[at] = 255;
            stack.extend((0..9).map(|n| beside(at, n % 3 - 1, n / 3 - 1)));
        }
    }
    edges
}
