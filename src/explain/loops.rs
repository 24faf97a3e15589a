//! What an explanation says of a `for` loop: where its state lives, and what each pass waits for.

use std::fmt::{self, Formatter};

use gpu_fuse_core::error::counted;
use gpu_fuse_core::plan::Loop;

use super::{Bytes, Explanation, LoopHome, Scope};

impl Explanation {
    pub(super) fn write_loop(&self, f: &mut Formatter<'_>, own: &Loop, home: &LoopHome) -> fmt::Result {
        let (first, last) = (own.stages.start + 1, own.stages.end);
        let stages =
            if first == last { format!("stage {first}") } else { format!("stages {first} to {last}") };
        if own.is_frame {
            return writeln!(
                f,
                "\n{stages} share their threads, so their loop's first and last values stay on chip"
            );
        }
        writeln!(f, "\nloop over {stages}: {}", self.program.graph().describe(own.origin))?;
        let places = [
            (home.register_bytes, "registers"),
            (home.shared_bytes, "shared memory"),
            (home.global_bytes, "global memory"),
        ];
        let places = places
            .iter()
            .filter(|place| place.0 > 0)
            .map(|(bytes, name)| format!("{} in {name}", Bytes(*bytes as u64)));
        writeln!(f, "  state: {}", places.collect::<Vec<_>>().join(", "))?;
        match (home.scope, home.passes_per_trip) {
            (Scope::Thread, _) => writeln!(f, "  a pass waits for nothing: each thread has its own elements"),
            (Scope::Cluster, _) => {
                writeln!(f, "  a pass waits for the few blocks that share one entry of the {}", own.entries)
            }
            (Scope::Grid, 1) => writeln!(
                f,
                "  a pass waits for all blocks, wherever a stage needs another's results or a total"
            ),
            (Scope::Grid, passes) => writeln!(
                f,
                "  a pass waits for the block's threads, which hold a tile in registers; after each {}, all blocks meet",
                counted(passes, "pass")
            ),
            _ if own.entries == 1 => writeln!(f, "  a pass waits for the threads of one block"),
            _ => writeln!(
                f,
                "  a pass waits for the block's threads, which have whole entries of the {}",
                own.entries
            ),
        }
    }
}
