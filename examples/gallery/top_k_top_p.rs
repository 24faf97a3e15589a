//! Draws each sequence's next token from its `k` likeliest, and from the likeliest that hold the share `p`.

use gpu_fuse::{Device, Result, fuse};

use crate::check::assert_close;

pub fn run(device: &Device) -> Result<String> {
    let (batch, k, p, seed) = (20_000, 3, 0.6, 1);
    let odds = [2.0f32, 0.5, 8.0, 1.0, 3.0, 5.5];
    let logits = device.upload_shaped(&odds.map(f32::ln).repeat(batch), &[batch, odds.len()])?;

    // With Gumbel noise added, the greatest logit is a draw from their softmax.
    let (top_k, top_p) = fuse! {
        let noisy = logits - log(-log(uniform(seed, shape(logits))));
        let (_, likeliest) = topk(logits, k);
        let choice = argmax(take_along_axis(noisy, likeliest), axis = -1, keepdims = true);
        let least = quantile(logits, 1.0 - p, weights = softmax(logits), axis = -1, keepdims = true);
        (take_along_axis(likeliest, choice), argmax(if logits >= least { noisy } else { -INF }, axis = -1))
    }?;

    // The three likeliest have odds of 3 or more. The two likeliest hold 67.5% of the total, and one alone 40%.
    for (tokens, least) in [(top_k, 3.0), (top_p, 5.5)] {
        let mut shares = odds.map(|_| 0.0);
        tokens.to_vec::<i64>()?.into_iter().for_each(|token| shares[token as usize] += 1.0 / batch as f32);
        let kept = odds.map(|own| if own >= least { own } else { 0.0 });
        assert_close(&shares, kept.map(|own| own / kept.iter().sum::<f32>()), 0.015);
        assert_eq!(
            shares.map(|share| share > 0.0),
            kept.map(|own| own > 0.0),
            "a token under the cut was drawn"
        );
    }
    Ok(format!("{batch} draws of each kind keep to their tokens, in the right shares"))
}
