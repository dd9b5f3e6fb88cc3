"""Tell a `break` from an exception. A generator is closed in the same way by both."""

import dis
import inspect
from types import CodeType


class LoopExit:
    """Where each of the callers stood when a loop was left early."""

    def __init__(self) -> None:
        self._instructions: dict[CodeType, int] = {}
        frame = inspect.currentframe()
        while frame:
            self._instructions.setdefault(frame.f_code, frame.f_lasti)
            frame = frame.f_back

    @property
    def was_deliberate(self) -> bool:
        """`break` and `return` drop the iterator with an instruction of their own. False leaves the question open."""
        return any(code.co_code[at] == dis.opmap["POP_TOP"] for code, at in self._instructions.items())

    def came_before(self, error: BaseException) -> bool:
        """Whether some caller had moved on from there when it met the error."""
        moved: set[CodeType] = set()
        stayed: set[CodeType] = set()
        entry = error.__traceback__
        while entry:
            code = entry.tb_frame.f_code
            if code in self._instructions:
                (stayed if entry.tb_lasti == self._instructions[code] else moved).add(code)
            entry = entry.tb_next
        return bool(moved - stayed)
