"""A bytecode interpreter that lets kernels evaluate activation formulas.

Kernels reach the interpreter and each formula's bytecode through one global symbol, which is
resolved at load time. They can therefore be compiled and cached before a user registers an
activation.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

import neat_gym.nn.lane_math  # noqa: F401  (registers np.tanh and others for Lanes)
from neat_gym.activations.formula import ARITIES, Formula, evaluate_derivative
from neat_gym.activations.registry import MAX_ACTIVATIONS, get_registered_formula
from neat_gym.activations.tracing import MAX_TRACE_LENGTH, trace_function
from neat_gym.nn.jit import compile_callback, helper
from neat_gym.nn.lanes import Lanes, Rows, lanes_type, rows_type

_OPCODES = {name: opcode for opcode, name in enumerate(ARITIES)}
X = _OPCODES["x"]
CONSTANT = _OPCODES["constant"]
ADD = _OPCODES["add"]
SUBTRACT = _OPCODES["subtract"]
MULTIPLY = _OPCODES["multiply"]
DIVIDE = _OPCODES["divide"]
LESS = _OPCODES["less"]
EQUAL = _OPCODES["equal"]
WHERE = _OPCODES["where"]
ABSOLUTE = _OPCODES["absolute"]
EXP = _OPCODES["exp"]
LOG = _OPCODES["log"]
SQRT = _OPCODES["sqrt"]
SIN = _OPCODES["sin"]
COS = _OPCODES["cos"]
TANH = _OPCODES["tanh"]

DERIVATIVE_OFFSET = MAX_ACTIVATIONS
"""The code of an activation's derivative is the activation's code plus this offset."""
_INSTRUCTION_SIZE = 5
"""An instruction is an opcode, three operand indices and a constant."""

_ADDRESS_TABLE_SYMBOL = "neat_gym_formulas"
_address_table = np.zeros(1 + 2 * MAX_ACTIVATIONS, np.int64)
"""The address of the interpreter, followed by the bytecode address for each code."""
binding.add_symbol(_ADDRESS_TABLE_SYMBOL, _address_table.ctypes.data)


@cache
def install_formula(code: int) -> tuple[np.ndarray, np.ndarray]:
    """Make the activation `code` and its derivative available to kernels.

    Returns the bytecode of both, so that the cache keeps the arrays alive.
    """
    formula = get_registered_formula(code)
    bytecode = _encode_formula(formula)
    derivative_bytecode = _encode_formula(trace_function(partial(evaluate_derivative, formula)))
    _address_table[0] = _compile_interpreter().address
    _address_table[1 + code] = bytecode.ctypes.data
    _address_table[1 + code + DERIVATIVE_OFFSET] = derivative_bytecode.ctypes.data
    return bytecode, derivative_bytecode


def _encode_formula(formula: Formula) -> np.ndarray:
    """Return the bytecode of `formula`: the instruction count, then the instructions."""
    instructions = []
    for name, operands, constant in formula:
        padded_operands = (*operands, 0, 0, 0)[:3]
        instructions.append((_OPCODES[name], *padded_operands, constant))
    return np.append(len(instructions), instructions).astype(np.float32)


@intrinsic
def evaluate_installed_formula(typing_context: Any, code: Any, x: Any) -> Any:
    """Evaluate the formula `code` at `x`. `install_formula` must have been called for it."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code, x = arguments
        int64 = ir.IntType(64)
        address_table = builder.module.globals.get(_ADDRESS_TABLE_SYMBOL)
        if address_table is None:
            address_table = ir.GlobalVariable(builder.module, int64, _ADDRESS_TABLE_SYMBOL)
        bytecode = builder.load(builder.gep(address_table, [builder.add(code, int64(1))]))
        x_pointer = cgutils.alloca_once_value(builder, x)
        interpreter_type = ir.FunctionType(ir.VoidType(), [int64, x_pointer.type])
        interpreter = builder.inttoptr(builder.load(address_table), interpreter_type.as_pointer())
        # Marking the call as unlikely keeps the inlined activations from spilling registers.
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, bytecode)):
            builder.call(interpreter, [bytecode, x_pointer])
        return builder.load(x_pointer)

    return lanes_type(types.int64, lanes_type), emit_ir


@intrinsic
def _allocate_registers(typing_context: Any) -> Any:
    """Allocate `MAX_TRACE_LENGTH` rows on the stack."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(lanes_type), MAX_TRACE_LENGTH)

    return rows_type(), emit_ir


@cache
def _compile_interpreter() -> Any:
    return compile_callback(_run_bytecode, types.void(types.CPointer(types.float32), rows_type))


def _run_bytecode(bytecode: Any, x: Rows) -> None:
    """Overwrite `x[0]` with the formula's value at `x[0]`."""
    registers = _allocate_registers()
    instruction_count = int(bytecode[0])
    registers[0] = 0.0
    for index in range(instruction_count):
        offset = 1 + _INSTRUCTION_SIZE * index
        opcode = int(bytecode[offset])
        a = registers[int(bytecode[offset + 1])]
        b = registers[int(bytecode[offset + 2])]
        c = registers[int(bytecode[offset + 3])]
        constant = bytecode[offset + 4]
        registers[index] = _execute_instruction(opcode, a, b, c, x[0], constant)
    x[0] = registers[instruction_count - 1]


@helper
def _execute_instruction(
    opcode: int, a: Lanes, b: Lanes, c: Lanes, x: Lanes, constant: float
) -> Lanes:
    """Apply `opcode` to the operands `a`, `b` and `c`. `x` is the formula's argument."""
    if opcode == X:
        return x
    if opcode == CONSTANT:
        return constant
    if opcode == ADD:
        return a + b
    if opcode == SUBTRACT:
        return a - b
    if opcode == MULTIPLY:
        return a * b
    if opcode == DIVIDE:
        return a / b
    if opcode == LESS:
        return a < b
    if opcode == EQUAL:
        return a == b
    if opcode == WHERE:
        return np.where(a, b, c)
    if opcode == ABSOLUTE:
        return abs(a)
    if opcode == EXP:
        return np.exp(a)
    if opcode == LOG:
        return np.log(a)
    if opcode == SQRT:
        return np.sqrt(a)
    if opcode == SIN:
        return np.sin(a)
    if opcode == COS:
        return np.cos(a)
    if opcode == TANH:
        return np.tanh(a)
    return np.floor(a)
