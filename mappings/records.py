"""`replace` copies a record of either kind with some fields changed, as Python 3.13's `copy.replace` does.

A record is a msgspec `Struct`, since each dataclass adds half a millisecond to the start of every command.
Dataclasses remain for what the commands return, and for records that keep a field out of `repr` or `==`.
"""

import dataclasses
from typing import TYPE_CHECKING

from msgspec import Struct, structs

__all__ = ["replace"]

if TYPE_CHECKING:  # mypy checks the keywords of this one, for both kinds
    from dataclasses import replace
else:

    def replace(record, /, **changes):
        return (structs.replace if isinstance(record, Struct) else dataclasses.replace)(record, **changes)
