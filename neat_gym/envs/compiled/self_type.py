"""The Numba type of `self` in compiled rules: a pointer to the fields in a state buffer."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed, lower_builtin, lower_getattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from neat_gym.envs.compiled.call_graph import unwrap_function
from neat_gym.envs.compiled.fields import Field, create_fields_dtype

_type_ids = itertools.count()
"""Numba identifies a type by its name, so each `SelfType` needs a new one."""


class FieldTooNarrowError(Exception):
    """The rules assign a value of `dtype` to the field `field_name`, which cannot hold it."""

    def __init__(self, field_name: str, dtype: np.dtype) -> None:
        self.field_name = field_name
        self.dtype = dtype


class SelfType(types.Type):
    """The type of `self` for one compilation of a class of rules."""

    def __init__(
        self,
        fields: Mapping[str, Field],
        members: Mapping[str, Any],
        *,
        copy_function: Callable[[FunctionType], Any],
        jit_function: Callable[[Any], Any],
    ) -> None:
        """Create the type.

        Args:
            fields: The attributes that are stored in the state buffer.
            members: The other attributes: methods, properties, and constants in a `staticmethod`.
            copy_function: Creates the dispatcher for a user's function, with all that it calls.
            jit_function: Creates the dispatcher for a generated function.
        """
        super().__init__(f"self#{next(_type_ids)}")
        self.fields = fields
        self.members = members
        self._layout: Any = create_fields_dtype(fields).fields
        self._dispatchers = {}
        for name, member in members.items():
            if isinstance(member, staticmethod):
                self._dispatchers[name] = jit_function(_create_constant_getter(member.__func__))
            else:
                self._dispatchers[name] = copy_function(unwrap_function(member))

    def get_field_offset(self, name: str) -> int:
        """Return the offset of the field `name` from `self`, in bytes."""
        return self._layout[name][1]

    def get_function_type(self, name: str) -> Any:
        """Return the Numba type of the method `name`, or of a property's or constant's getter."""
        return types.Dispatcher(self._dispatchers[name])

    def get_code(self, name: str) -> CodeType:
        """Return the code of the method or getter `name`."""
        return self._dispatchers[name].py_func.__code__

    def is_method(self, name: str) -> bool:
        return isinstance(self.members[name], FunctionType)


register_model(SelfType)(models.OpaqueModel)


def _create_constant_getter(constant: Any) -> Any:
    return lambda self: constant


def _get_numba_type(field: Field) -> Any:
    """Return the type that compiled code sees when it reads `field`."""
    numba_type = numba.from_dtype(field.dtype)
    if field.storage != "value":
        return types.Array(numba_type, len(field.shape), "C", readonly=field.storage == "shared")
    for length in reversed(field.shape):
        numba_type = types.UniTuple(numba_type, length)
    return numba_type


def _load_field(context: Any, builder: Any, address: Any, field: Field) -> Any:
    """Generate a load of the `field` at `address`. An array is a view, not a copy."""
    numba_type = _get_numba_type(field)
    if field.storage == "value":
        pointer = builder.bitcast(address, _get_pointer_type(context, numba_type))
        return context.unpack_value(builder, numba_type, pointer)
    if field.storage == "shared":
        address = builder.load(builder.bitcast(address, cgutils.voidptr_t.as_pointer()))
    strides = [
        math.prod(field.shape[axis + 1 :]) * field.dtype.itemsize for axis in range(numba_type.ndim)
    ]
    array = context.make_array(numba_type)(context, builder)
    populate_array(
        array,
        data=builder.bitcast(address, _get_pointer_type(context, numba_type.dtype)),
        shape=[cgutils.intp_t(length) for length in field.shape],
        strides=[cgutils.intp_t(stride) for stride in strides],
        itemsize=field.dtype.itemsize,
        meminfo=None,
    )
    return array._getvalue()


def _get_pointer_type(context: Any, numba_type: Any) -> Any:
    return context.get_data_type(numba_type).as_pointer()


def _offset_pointer(builder: Any, pointer: Any, byte_offset: int) -> Any:
    return builder.gep(pointer, [cgutils.intp_t(byte_offset)])


def _get_implementation(context: Any, function_type: Any, signature: Any) -> Any:
    """Return the code generator for a call of `function_type`, and link its libraries."""
    implementation = context.get_function(function_type, signature)
    context.add_linking_libs(getattr(implementation, "libs", ()))
    return implementation


@infer_getattr
class _SelfAttributeTemplate(AttributeTemplate):
    """Types the expression `self.name`."""

    key = SelfType

    def generic_resolve(self, self_type: SelfType, name: str) -> Any:
        if name in self_type.fields:
            return _get_numba_type(self_type.fields[name])
        if name not in self_type.members:
            raise TypingError(f"there is no field {name}")
        if self_type.is_method(name):
            return types.BoundFunction(_create_method_template(name), self_type)
        getter_type = self_type.get_function_type(name)
        return getter_type.get_call_type(self.context, (self_type,), {}).return_type


@lower_getattr_generic(SelfType)
def _lower_getattr(context: Any, builder: Any, self_type: SelfType, pointer: Any, name: str) -> Any:
    """Generate `self.name` for a field, a property or a constant. `pointer` is `self`."""
    field = self_type.fields.get(name)
    if field is None:
        getter_type = self_type.get_function_type(name)
        signature = getter_type.get_call_type(context.typing_context, (self_type,), {})
        return _get_implementation(context, getter_type, signature)(builder, [pointer])
    numba_type = _get_numba_type(field)
    address = _offset_pointer(builder, pointer, self_type.get_field_offset(name))
    value = _load_field(context, builder, address, field)
    if field.is_copied_on_read:
        signature = numba_type(numba_type)
        return context.compile_internal(builder, lambda array: array.copy(), signature, [value])
    return impl_ret_borrowed(context, builder, numba_type, value)


@cache
def _create_method_template(name: str) -> type:
    """Register the lowering of `self.name(...)`, and return the template that types it."""

    class MethodTemplate(AbstractTemplate):
        key = SelfType, name

        def generic(self, arguments: Any, keywords: Any) -> Any:
            argument_types = self.this, *map(types.unliteral, arguments)
            function_type = self.this.get_function_type(name)
            return function_type.get_call_type(self.context, argument_types, keywords).as_method()

    @lower_builtin((SelfType, name), SelfType, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = signature.args[0].get_function_type(name)
        return _get_implementation(context, function_type, signature)(builder, arguments)

    return MethodTemplate


@cache
def create_field_setter(name: str) -> Any:
    """Create the intrinsic that replaces `self.name = value`.

    Numba's own assignment would silently narrow the value. This raises `FieldTooNarrowError`, so
    that the field is widened. The result has the attribute `field_name`.
    """

    @intrinsic
    def set_field(typing_context: Any, self_type: Any, value_type: Any) -> Any:
        if not isinstance(self_type, SelfType) or name not in self_type.fields:
            raise TypingError(f"there is no field {name}")
        field = self_type.fields[name]
        value_type = types.unliteral(value_type)
        expected_shape = field.shape if field.storage == "value" else None
        dtype = np.result_type(*_iter_scalar_dtypes(value_type, expected_shape, name))
        if not np.can_cast(dtype, field.dtype, "same_kind"):
            raise FieldTooNarrowError(name, dtype)

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            self_pointer, value = arguments
            address = _offset_pointer(builder, self_pointer, self_type.get_field_offset(name))
            field_type = _get_numba_type(field)
            if field.storage == "value":
                value = context.cast(builder, value, value_type, field_type)
                pointer = builder.bitcast(address, _get_pointer_type(context, field_type))
                context.pack_value(builder, field_type, value, pointer)
            else:
                arrays = [_load_field(context, builder, address, field), value]
                copy_signature = types.none(field_type, value_type)
                context.compile_internal(builder, _copy_array, copy_signature, arrays)
            return context.get_dummy_value()

        return types.none(self_type, value_type), generate_code

    set_field.field_name = name
    return set_field


def _iter_scalar_dtypes(
    numba_type: Any, expected_shape: tuple[int, ...] | None, field_name: str
) -> Iterator[np.dtype]:
    """Yield the dtypes of the numbers in a value of `numba_type`, which is assigned to a field.

    Raises:
        TypingError: Unless the value is a number or nested tuple of `expected_shape`, or an array
            if that is None.
    """
    if expected_shape is None and isinstance(numba_type, types.Array):
        yield as_dtype(numba_type.dtype)
    elif expected_shape == () and isinstance(numba_type, types.Number | types.Boolean):
        yield as_dtype(numba_type)
    elif (
        expected_shape
        and isinstance(numba_type, types.BaseTuple)
        and len(numba_type) == expected_shape[0]
    ):
        for item_type in numba_type:
            yield from _iter_scalar_dtypes(item_type, expected_shape[1:], field_name)
    else:
        raise TypingError(f"the field {field_name} cannot become a {numba_type}")


def _copy_array(target: Any, source: Any) -> None:
    if target.shape != source.shape:
        raise ValueError("An array field must keep its shape.")
    for index, value in np.ndenumerate(source.copy()):  # `source` may be a view of `target`.
        target[index] = value


@overload(operator.setitem, strict=False)
def _overload_setitem_with_mixed_tuple(array: Any, index: Any, values: Any) -> Any:
    """Implement `array[:] = a, b` for numbers of different types, which Numba does not."""
    is_mixed_tuple = isinstance(values, types.Tuple) and all(
        isinstance(item_type, types.Number | types.Boolean) for item_type in values
    )
    if not (is_mixed_tuple and isinstance(array, types.Array) and array.ndim):
        return None
    uniform_type = types.UniTuple(array.dtype, len(values))

    @intrinsic
    def cast_tuple(typing_context: Any, tuple_type: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return context.cast(builder, arguments[0], tuple_type, uniform_type)

        return uniform_type(tuple_type), generate_code

    def assign_items(array: Any, index: Any, values: Any) -> None:
        array[index] = cast_tuple(values)

    return assign_items
