//! Kernels that wait for a later kernel on another queue.
//!
//! Replayed one at a time, such a kernel never ends. Moved behind the work that it waits for, it
//! does, and the rest of the segment can be counted. Its own counters would leave out the wait, so
//! it gets none.

use crate::operation::{Action, Operation};

/// Moves the selected dispatch `row`, with what follows it on its queue, behind the next run of
/// other queues' work, and unselects it. Gives it as it was, or `None` if a fence forbids that.
pub fn postpone_waiter(operations: &mut [Operation], row: usize) -> Option<Operation> {
    let position = operations.iter().enumerate().filter(|(_, operation)| operation.selected().is_some()).nth(row)?.0;
    let rest = &mut operations[position..];
    let queue = rest[0].queue;
    let unfenced = 1 + rest[1..].iter().take_while(|operation| !operation.fenced).count();
    let own = rest[..unfenced].iter().take_while(|operation| operation.queue == queue).count();
    let others = rest[own..unfenced].iter().take_while(|operation| operation.queue != queue).count();
    if others == 0 {
        return None;
    }
    let waiter = rest[0].clone();
    if let Action::Dispatch(dispatch) = &mut rest[0].action {
        dispatch.selected = None;
    }
    rest[own].fenced = std::mem::take(&mut rest[0].fenced);
    rest[..own + others].rotate_left(own);
    Some(waiter)
}
