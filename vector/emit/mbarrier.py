"""`mbarrier`: a word of shared memory on which asynchronous work says that it is done. GPU only."""

from __future__ import annotations

from .builder import builder
from .checks import Rule, check
from .memory import Pointer
from .ptx import ptx
from .values import Number

BYTES = 8
_WAIT_NANOSECONDS = 20 * 10**9

# The clock is read before each try, so that a thread that was only paused gets one more.
_WAIT = """{{
.reg .pred done, stop; .reg .u64 deadline, now;
mbarrier.try_wait.parity.shared.b64 done, [{0}], {1};
@done bra FINISH;
mov.u64 deadline, %globaltimer; add.u64 deadline, deadline, {2};
RETRY:
mov.u64 now, %globaltimer;
mbarrier.try_wait.parity.shared.b64 done, [{0}], {1};
setp.gt.or.u64 stop, now, deadline, done;
@!stop bra RETRY;
FINISH:
selp.u32 {out}, 1, 0, done;
}}"""


def allocate() -> Pointer:
    return Pointer(builder().shared_memory(BYTES, BYTES))


def init(barrier: Pointer, where: Number = True) -> None:
    """Each phase takes one arrival. A barrier must be retired before it is initialised again."""
    ptx("mbarrier.init.shared.b64 [{0}], 1;", barrier.operand("shared"), where=where)


def retire(barrier: Pointer, where: Number = True) -> None:
    ptx("mbarrier.inval.shared.b64 [{0}];", barrier.operand("shared"), where=where)


def expect_bytes(barrier: Pointer, nbytes: int) -> None:
    """Before the arrival, which could otherwise end the phase."""
    ptx("mbarrier.expect_tx.relaxed.cta.shared.b64 [{0}], {1};", barrier.operand("shared"), nbytes)


def arrive(barrier: Pointer, where: Number = True) -> None:
    ptx("mbarrier.arrive.shared.b64 _, [{0}];", barrier.operand("shared"), where=where)


def wait(barrier: Pointer, parity: Number) -> None:
    """Until the phase of that parity is over. The launch fails rather than hangs."""
    done = ptx(_WAIT, barrier.operand("shared"), parity, _WAIT_NANOSECONDS, lanes=1)
    sentence = "A copy or a shift never finished: all the block's threads must make the same calls."
    check(Rule(done != 0, ValueError, sentence), at_once=True)
