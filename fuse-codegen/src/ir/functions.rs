//! Everything of `cuda/*.cuh` that a kernel can call. A row has the header, the spelling, and the type rule.

use gpu_fuse_core::DType::*;

use super::Expr;
use super::Type::{self, *};

/// The `.cuh` files, each after those that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[rustfmt::skip]
pub enum Header { Ptx, Math, List, Pack, Loop, Team, Grid, Parts, Persistent, Barrier, Resident, Cluster, Histogram, Compact, Sort, Select, Partition, ClusterOrder, Product }

pub struct Row {
    pub header: Header,
    /// The C++, with `$0` for the first operand.
    pub spelling: &'static str,
    /// The type of the result, if the operands' types are right.
    pub result: fn(&[Type]) -> Option<Type>,
}

macro_rules! int {
    () => {
        Scalar(I32 | U32 | I64 | U64)
    };
}

/// For a row with over three integers. The compiler's time and memory grow fourfold with each `int!()` in a pattern.
fn ints<const N: usize>(types: [Type; N]) -> bool {
    types.iter().all(|kind| matches!(kind, int!()))
}

macro_rules! table {
    ($(#[$doc:meta])* $table:ident: $($name:ident $header:ident $spelling:literal $operands:pat $(if $guard:expr)? => $result:expr;)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $table { $($name),* }

        impl $table {
            pub fn row(self) -> Row {
                match self { $($table::$name => Row {
                    header: Header::$header,
                    spelling: $spelling,
                    result: |operands| match *operands { $operands $(if $guard)? => Some($result), _ => None },
                },)* }
            }

            pub fn of(self, operands: Vec<Expr>) -> Expr {
                Expr::$table(self, operands)
            }
        }
    };
}

table! {
    /// What one thread can do by itself.
    Intrinsic:
    ThreadIndex Ptx "threadIdx.x" [] => Scalar(U32);
    BlockIndex Ptx "blockIdx.x" [] => Scalar(U32);
    GridSize Ptx "gridDim.x" [] => Scalar(U32);
    AwaitPreviousKernel Ptx "fuse::ptx::await_previous_kernel()" [] => Void;
    InviteNextKernel Ptx "fuse::ptx::invite_next_kernel()" [] => Void;
    PrefetchShare Product "fuse::prefetch_share($0, $1, $2, $3)" [Pointer(..), Scalar(I64), Scalar(I64), Scalar(I64)] => Void;
    Prefetch Ptx "fuse::ptx::prefetch($0)" [Pointer(..)] => Void;
    ElementAddress Ptx "&$0" [Scalar(dtype)] => Pointer(dtype, false, false);
    StateAddress Ptx "&$0" [State(m)] => States(m);
    Reinterpret Ptx "($0)($1)" [to @ Pointer(..), Pointer(..)] => to;
    Raise Ptx "*$0 = $1" [Pointer(U32, true, _), Scalar(U32)] => Void;

    Cast Math "$0($1)" [to @ Scalar(_), Scalar(_)] => to;
    Truncate Math "$0($1ull)" [to @ int!(), int!()] => to;
    Saturate Math "fuse::saturate<$0>($1)" [Scalar(to), Scalar(F32 | F64)] if to.is_integer() => Scalar(to);
    Widen Math "fuse::from_$0($1)" [Scalar(from), Scalar(x)] if x == from && from != from.wide() => Scalar(F32);
    Narrow Math "fuse::to_$0($1)" [Scalar(to), Scalar(F32)] if to != to.wide() => Scalar(to);
    RoundToOdd Math "fuse::round_to_odd($0)" [Scalar(F64)] => Scalar(F32);
    ToBits Math "fuse::to_bits($0)" [Scalar(x @ (F32 | F64))] => Scalar(if x == F32 { U32 } else { U64 });
    FromBits Math "fuse::from_bits<$0>($1)" [Scalar(to), Scalar(x @ (U32 | U64))] if x.size() == to.size() => Scalar(to);
    Lesser Math "fuse::lesser($0, $1)" [a @ int!(), int!()] => a;
    LesserAs Math "fuse::lesser<$0>($1, $2)" [to @ int!(), int!(), int!()] => to;
    DivideByMagic Math "fuse::divide_by($0, $1, $2)" [Scalar(I32 | U32), Scalar(U32), Scalar(U32)] => Scalar(U32);
    ReciprocalOrdinary Math "fuse::reciprocal_ordinary($0)" [Scalar(F32)] => Scalar(F32);
    DivideOrdinary Math "fuse::divide_ordinary($0, $1)" [Scalar(F32), Scalar(F32)] => Scalar(F32);

    Get Pack "$0.get($1)" [Pack { dtype, .. }, int!()] => Scalar(dtype);
    Set Pack "$0.set($1, $2)" [Pack { dtype, .. }, int!(), Scalar(x)] if x == dtype => Void;
    Load Pack "$0.load($1)" [Pack { dtype, .. }, Pointer(x, ..)] if x == dtype => Void;
    LoadFirst Pack "$0.load($1, $2)" [Pack { dtype, .. }, Pointer(x, ..), int!()] if x == dtype => Void;
    Gather Pack "$0.gather($1, $2, $3)" [Pack { dtype, .. }, Pointer(x, ..), int!(), int!()] if x == dtype => Void;
    GatherLines Pack "$0.gather<true>($1, $2, $3)" [Pack { dtype, .. }, Pointer(x, ..), int!(), int!()] if x == dtype => Void;
    Store Pack "$0.store($1)" [Pack { dtype, .. }, Pointer(x, true, _)] if x == dtype => Void;
    StoreFirst Pack "$0.store($1, $2)" [Pack { dtype, .. }, Pointer(x, true, _), int!()] if x == dtype => Void;
    Scatter Pack "$0.scatter($1, $2, $3)" [Pack { dtype, .. }, Pointer(x, true, _), int!(), int!()] if x == dtype => Void;
    Elements Pack "($0)&$1" [to @ Pointer(x, ..), Pack { dtype, .. }] if x == dtype => to;
    GetFlag Pack "$0.get($1)" [Flags(_), int!()] => Scalar(Bool);
    SetFlag Pack "$0.set($1, $2)" [Flags(_), int!(), Scalar(Bool)] => Void;

    Identity Math "$0.identity()" [Monoid(m)] => State(m);
    Append Math "$0.append($1, $2)" [Monoid(m), State(a), State(b)] if [a, b] == [m; 2] => State(m);
    Tree Team "fuse::tree<$0>($1, $2)" [int!(), Monoid(m), States(s)] if s == m => State(m);
    TakePass Loop "$0.take($1, $2, $3)" [Passes { monoid, .. }, Monoid(m), States(s), int!()] if [m, s] == [monoid; 2] => Void;
    EndChain Loop "$0.take_and_reset($1, $2, $3)" [Passes { monoid, .. }, Monoid(m), States(s), int!()] if [m, s] == [monoid; 2] => Void;
    FinishPasses Loop "$0.finish($1, $2, $3)" [Passes { monoid, .. }, Monoid(m), States(s), int!()] if [m, s] == [monoid; 2] => Void;
    Rank Team "$0.rank" [Team { .. }] => Scalar(I32);
    TeamIndex Team "$0.index" [Team { .. }] => Scalar(I32);

    Arrive Grid "fuse::arrive($0, $1)" [Pointer(U32, true, _), int!()] => Scalar(U32);
    TakeTicket Grid "fuse::take_ticket($0, $1)" [Pointer(U64, true, _), int!()] => Ticket;
    TicketNumber Grid "$0.number" [Ticket] => Scalar(U32);
    TicketStamp Grid "$0.stamp" [Ticket] => Scalar(U32);
    Await Grid "fuse::await($0, $1, $2)" [Pointer(U32, true, _), int!(), int!()] => Void;
    SlotOf Parts "fuse::slot_of($0, $1, $2, $3)" [slots @ Pointer(U64, true, _), int!(), int!(), int!()] => slots;
    Publish Parts "fuse::publish($0, $1, $2)" [Pointer(U64, true, _), State(_), int!()] => Void;
    CheckOut Persistent "$0.check_out()" [PersistentBlocks] => Void;
    Piece Persistent "$0.piece" [PersistentBlocks] => Scalar(U32);
    NextPiece Persistent "$0.next_piece()" [PersistentBlocks] => Void;

    FirstTicket Grid "fuse::Ticket{$0, 1}" [Scalar(U32)] => Ticket;
    Swap Barrier "fuse::swap($0, $1)" [a, b] if a == b => Void;
    ClearWords Barrier "$0.clear($1, $2)" [GridBarrier, Pointer(U64, true, _), Scalar(I64)] => Void;
    DynamicShared Resident "fuse::ptx::dynamic_shared_memory()" [] => Pointer(U8, true, false);
    Clamp Resident "fuse::clamp<$0>($1, $2, $3)" [to, a, b, c] if ints([to, a, b, c]) => to;
    PutPart Resident "fuse::put_part($0, $1, $2)" [Pointer(U64, true, _), int!(), State(_)] => Void;
    FinishGrid Barrier "$0.finish()" [GridBarrier] => Void;

    NarrowRun Product "fuse::to_$0($1)" [Scalar(dtype @ (F16 | BF16)), Pack { dtype: F32, len, .. }] => Pack { dtype, len, width: (2 * len).min(16) };
    PutRun Product "$0.put($1, $2, $3)" [Fragment(to), a, b, Pack { dtype, len, .. }] if (dtype, len) == (to.dtype, to.run) && ints([a, b]) => Void;
    PutLines Product "$0.put_lines($1, $2, $3)" [Fragment(to), a, b, Fragment(own)] if (own.dtype, own.run) == (to.dtype, to.run) && ints([a, b]) => Void;
    SumAt Product "$0.get($1, $2)" [Sums(sums), a, b] if ints([a, b]) => Scalar(sums.dtype);
    DivideSums Product "$0.divide()" [Sums(sums)] if sums.softmax => Void;
    AppendSums Product "$0.append($1)" [Sums(a), Sums(b)] if a == b => Void;

    AddToBin Histogram "$0.add($1, $2, $3)" [Histogram { .. } | Maxima(..), Pointer(to, true, _), int!(), Scalar(x)] if x == to => Void;
    SetPosition Compact "$0.positions[$1] = $2" [IndexedItems(..), int!(), Scalar(I32)] => Void;
    SetItem Compact "$0.values[$1] = $2" [IndexedItems(dtype, _), int!(), Scalar(x)] if x == dtype => Void;
}

table! {
    /// What all threads of a block must do together.
    Collective:
    StartLoads Ptx "fuse::ptx::start_loads()" [] => Void;
    TeamFold Team "$0.fold($1, $2)" [Team { .. }, Monoid(m), State(s)] if s == m => State(m);
    TeamScan Team "$0.scan($1, $2, $3)" [Team { .. }, Monoid(m), States(s), Carried(_) | LookBack(_)] if s == m => State(m);
    Unrotate Team "$0.unrotate($1, $2)" [Team { .. }, state @ State(_), int!()] => state;
    ClusterFold Cluster "$0.fold($1, $2)" [Cluster { .. }, Monoid(m), State(s)] if s == m => State(m);
    FoldParts Parts "fuse::fold_parts<$0, $1, $2>($3, $4, $5, $6, $7, $8, $9, $10)"
        [a, b, Scalar(Bool), Team { .. }, Monoid(m), States(s), Pointer(U64, true, _), c, d, e, f] if s == m && ints([a, b, c, d, e, f]) => Void;
    Broadcast Grid "fuse::broadcast($0, $1)" [cell, value] if cell == value => value;
    FinishesLast Grid "fuse::finishes_last($0, $1, $2)" [Scalar(U32), Pointer(U32, true, _), int!()] => Scalar(Bool);
    Signal Grid "fuse::signal($0)" [Pointer(U32, true, _)] => Void;
    BlockAny Ptx "bool(__syncthreads_or($0))" [Scalar(Bool)] => Scalar(Bool);
    ShuffleFrom Team "fuse::shuffle($0, (threadIdx.x + $1) % 32)" [value @ Scalar(_), int!()] => value;
    FoldPutParts Resident "fuse::fold_put_parts<$0>($1, $2, $3, $4)" [a, Monoid(m), Pointer(U64, ..), b, c] if ints([a, b, c]) => State(m);
    EarlierThreads Resident "fuse::earlier_threads($0, $1, $2)" [Team { .. }, Monoid(m), State(s)] if s == m => State(m);
    GridWait Barrier "$0.wait()" [GridBarrier] => Void;
    GridAny Barrier "$0.any($1)" [GridBarrier, Scalar(Bool)] => Scalar(Bool);
    GridAnyOf Barrier "$0.any($1, $2)" [GridBarrier, Pointer(Bool, ..), Scalar(I64)] => Scalar(Bool);
    ClearBins Histogram "$0.clear()" [Histogram { .. } | Maxima(..)] => Void;
    FlushBins Histogram "$0.flush($1)" [Histogram { .. } | Maxima(..), Pointer(_, true, _)] => Void;
    SortKeys Sort "fuse::sort($0, $1)" [Workspace { .. }, Pointer(U32 | U64, ..)] => Void;
    SortPairs Sort "fuse::sort($0, $1, $2)" [Workspace { .. }, Pointer(U32 | U64, ..), Pointer(U32 | U64, ..)] => Void;
    FindLeast Select "fuse::find_least($0, $1, $2, $3)" [Workspace { .. }, Pointer(U32 | U64, ..), Pointer(U32, ..), Scalar(U32)] => Void;
    ClusterSelect ClusterOrder "fuse::select($0, $1, $2, $3)" [Workspace { .. }, Cluster { .. }, Pointer(key, ..), Scalar(U32)] => Scalar(key);
    ClusterSelectByShares ClusterOrder "fuse::select($0, $1, $2, $3, $4)"
        [Workspace { .. }, Cluster { .. }, Pointer(key, ..), Scalar(U32), Pointer(F32, ..)] => Scalar(key);
    ClusterScan ClusterOrder "fuse::scan($0, $1, $2, $3)" [Team { .. }, Cluster { .. }, Monoid(m), States(s)] if s == m => Void;
    SelectKey Select "fuse::select($0, $1, $2, $3)" [Workspace { .. }, Pointer(key, ..), Scalar(U32), int!()] => Scalar(key);
    RankDigits Partition "fuse::rank_digits($0, $1, $2, $3, $4, $5)"
        [Workspace { .. }, Pointer(U32, ..), Pointer(U32, ..), Pointer(U64, true, _), a, b] if ints([a, b]) => Void;
    Reorder Partition "fuse::reorder($0, $1, $2)" [Workspace { .. }, Pointer(U32, ..), Pointer(..)] => Void;
    CountEarlier Partition "fuse::count_earlier($0, $1, $2, $3, $4, $5)"
        [Workspace { .. }, Pointer(U32, ..), Pointer(U32, ..), Pointer(U64, true, _), a, b] if ints([a, b]) => Void;
    Multiply Product "$1.multiply<$0>($2, $3)" [Scalar(I32), Sums(sums), Fragment(a), Fragment(b)]
        if (a.dtype, a.tiles, a.run) == (b.dtype, b.tiles, b.run) && (a.lines, 2 * b.lines) == (sums.rows, sums.columns) => Void;
    MultiplyRow Product "$1.multiply_row<$0>($2, $3)" [Scalar(I32), Sums(_), Fragment(_), Fragment(_)] => Void;
    Weigh Product "$0.weigh($1, $2)" [Sums(sums), Fragment(scores), Fragment(_)] if sums.softmax && scores.dtype == sums.dtype => Void;
    PublishFragment Product "$0.publish()" [Fragment(_)] => Void;
    ShareTotals Product "$0.share_totals()" [Sums(sums)] if sums.softmax => Void;
    JoinWarps Product "$0.join_warps($1)" [SumExchange(a, ..), Sums(b)] if a == b => Void;
    JoinBlocks Product "$1.join_blocks<$0>($2, $3, $4, $5, $6, $7)"
        [Scalar(I32), SumExchange(a, ..), Sums(b), Pointer(_, true, _), c, d, Scalar(U32), Pointer(U32, true, _)] if a == b && ints([c, d]) => Scalar(Bool);
    StoreCompacted Compact "$0.store($1, $2)"
        [WarpCompactor { dtype, .. }, Pointer(to, true, _), IndexedItems(x, _)] if [to, x] == [dtype; 2] => Void;
}
