//! Chooses the form of each matrix product.

use super::rebuild::Site;
use crate::library::products::sum_of_products;
use crate::term::{Expr, Primitive};

pub(super) fn choose_form<'t>(site: &Site<'t>) -> Option<Expr<'t>> {
    matches!(site.primitive, Primitive::Product(_))
        .then(|| sum_of_products(site.operands[0], site.operands[1]))
}
