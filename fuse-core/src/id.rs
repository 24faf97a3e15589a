//! Typed positions, so that a position in one list cannot be used in another.

macro_rules! ids {
    ($($(#[$doc:meta])* $visibility:vis $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $visibility struct $name(u32);

        impl $name {
            /// Its position in its list.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<usize> for $name {
            fn from(index: usize) -> $name {
                $name(index as u32)
            }
        }

        impl From<$name> for usize {
            fn from(id: $name) -> usize {
                id.index()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

ids! {
    /// A node of a [`Graph`](crate::Graph).
    pub NodeId "n";
    /// A term of a typed program.
    pub(crate) TermId "t";
    /// A step of a [`HostProgram`](crate::host::HostProgram).
    pub HostId "h";
    /// A position in [`Plan::monoids`](crate::plan::Plan::monoids).
    pub MonoidId "";
    /// A position in [`Plan::buffers`](crate::plan::Plan::buffers).
    pub BufferId "";
    /// A position in [`Stage::steps`](crate::plan::Stage::steps) or [`Monoid::steps`](crate::plan::Monoid::steps).
    pub StepId "";
}
