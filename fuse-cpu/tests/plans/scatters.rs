//! Accesses whose positions come from the data, and faults.

use gpu_fuse_core::{DType, ErrorKind};

use crate::{SHAPES, View, assert_same, run, try_run, words};

const LENGTHS: [usize; 4] = [1, 77, 4096, 600_001];

#[test]
fn a_filter_keeps_its_order() {
    for len in LENGTHS {
        let x = words(1, len);
        let wanted: Vec<u32> = x.iter().copied().filter(|x| x % 3 == 0).collect();
        let mut view = View::dense(DType::U32, &x, &[len]);
        assert_same(&run("filter(a, a % 3 == 0)", &mut [&mut view])[0], &wanted, &view);
    }
}

#[test]
fn threads_add_to_few_bins_and_to_many() {
    for (len, bins) in LENGTHS.into_iter().flat_map(|len| [(len, 5), (len, 500_000)]) {
        let x = words(2, len);
        let mut wanted = vec![0i64; bins];
        x.iter().for_each(|&x| wanted[x as usize % bins] += 1);
        let mut view = View::dense(DType::U32, &x, &[len]);
        let program = format!("bincount(a % {bins}, length = {bins})");
        assert_same(&run(&program, &mut [&mut view])[0], &wanted, &view);
    }
}

#[test]
fn the_last_of_equal_indices_wins_in_any_layout() {
    for &[rows, items] in SHAPES {
        let (x, len) = (words(4, rows * items), (rows * items).div_ceil(3));
        let mut wanted = vec![0; len];
        x.iter().for_each(|&x| wanted[x as usize % len] = x);
        for mut b in View::layouts(DType::U32, &x, [rows, items]) {
            let mut a = View::dense(DType::U32, &vec![0u32; len], &[len]);
            // The stage of the column sums takes the same points in another order.
            run::<u64>(&format!("a[b % {len}] = b; sum(b, axis = 0)"), &mut [&mut a, &mut b]);
            assert_same(&bytemuck::cast_slice(&a.bytes)[..len], &wanted, &b);
        }
    }
}

#[test]
fn a_gather_faults_only_on_a_bad_index() {
    for len in LENGTHS {
        let mut index: Vec<u32> = words(3, len).into_iter().map(|word| word % len as u32).collect();
        let wanted: Vec<u32> = index.iter().map(|&k| index[k as usize]).collect();
        let mut view = View::dense(DType::U32, &index, &[len]);
        assert_same(&run("take(a, a)", &mut [&mut view])[0], &wanted, &view);
        index[len - 1] = len as u32;
        let fault = try_run("take(a, a)", &mut [&mut View::dense(DType::U32, &index, &[len])], 3);
        assert_eq!(fault.unwrap_err().kind(), ErrorKind::Data);
    }
}
