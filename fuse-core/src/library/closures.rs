//! The closure of a `reduce` or `scan`, as a monoid.

use super::laws;
use super::{Call, Tensor, common_dtype, common_shape, meet};
use crate::term::{Combiner, Order};
use crate::{Error, ErrorKind, Result};

/// One part of the data, in the dtype of that part of the state.
pub(crate) fn lifted<'t>(x: Tensor<'t>, init: Tensor<'t>) -> Result<Tensor<'t>> {
    Ok(meet([x.strong(), init])?[0])
}

/// The data, in the state's dtypes and one shape, and the closure.
pub(super) fn monoid<'t>(call: &Call<'t>) -> Result<(Vec<Tensor<'t>>, Combiner<'t>)> {
    let data =
        call.get("x").items().iter().map(|item| Ok(item.tensor()?.strong())).collect::<Result<Vec<_>>>()?;
    let (shape, mask) = common_shape(&data)?;
    let (mut parts, mut identity, mut combined) = (Vec::new(), Vec::new(), Vec::new());
    for ((x, init), result) in data.into_iter().zip(call.get("init").items()).zip(call.get("combine").items())
    {
        let (init, result) = (init.single()?, result.single()?);
        let part = lifted(x, init)?;
        if common_dtype(&[part, result])?.wide() != part.dtype.wide() {
            let message = format!("the closure gives {} for a state of {}", result.dtype, part.dtype);
            return Err(Error::new(ErrorKind::Type, message)
                .at(result.node)
                .with_help("convert the data or the result with `as`"));
        }
        for (value, list) in [(init, &mut identity), (result, &mut combined)] {
            list.push(value.x.convert(part.x.dtype()));
            if !Combiner::can_compute(&list[list.len() - 1..]) {
                let error = Error::new(
                    ErrorKind::Type,
                    "a closure and its initial value may use only the two states and scalars",
                );
                return Err(error.at(value.node).with_help("make the array one more part of the state"));
            }
        }
        parts.push(Tensor { mask, ..part.with(part.x.broadcast(&shape)) });
    }
    let combiner = Combiner {
        name: "closure",
        order: Order::Kept,
        identity,
        in_order: combined.clone(),
        combined,
        ranking: None,
        stands_alone: false,
        item_instructions: None,
    };
    laws::check(&combiner)?;
    Ok((parts, combiner))
}
