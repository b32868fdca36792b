"""A choice that programs may spell out or give by its number."""

from __future__ import annotations

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from .options import Option, OptionValue


class NumberedChoice(Option):
    """Its value is always the string. The numbers count the choices from 0."""

    def read(self, attribute: Attribute) -> OptionValue:
        if isa(attribute, IntegerAttr) and 0 <= attribute.value.data < len(self.choices):
            return self.choices[attribute.value.data]
        return super().read(attribute)
