//! Routes each token to its best experts, and lists the choices expert by expert, in one launch.

use gpu_fuse::{Device, Result, fuse};

use crate::check::{assert_close, noise};

pub fn run(device: &Device) -> Result<String> {
    let (tokens, experts, k) = (500, 128, 8);
    let scores = noise(1, tokens * experts);
    let logits = device.upload_shaped(&scores, &[tokens, experts])?;

    let (weights, chosen, by_expert) = fuse! {
        let (best, chosen) = topk(logits, k);
        (softmax(best), chosen, argsort(reshape(chosen, [-1])))
    }?;

    let (weights, chosen) = (weights.to_vec::<f32>()?, chosen.to_vec::<i64>()?);
    for (token, row) in scores.chunks(experts).enumerate() {
        let mut order: Vec<usize> = (0..experts).collect();
        order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
        assert!(order[..k].iter().map(|&expert| expert as i64).eq(chosen[token * k..][..k].iter().copied()));
        let odds = || order[..k].iter().map(|&expert| row[expert].exp());
        assert_close(&weights[token * k..][..k], odds().map(|own| own / odds().sum::<f32>()), 1e-6);
    }
    let mut expected: Vec<i64> = (0..chosen.len() as i64).collect();
    expected.sort_by_key(|&choice| chosen[choice as usize]);
    assert_eq!(by_expert.to_vec::<i64>()?, expected);
    Ok(format!("the first token goes to experts {:?}", &chosen[..k]))
}
