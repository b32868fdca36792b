"""The shmem and moe families, on three ranks. A memref argument serves as a shared tensor."""

import re

import numpy as np
from ml_dtypes import bfloat16

from support.opcode_cases import Case

R, E, T, K, H, SLOTS, WIDTH = 3, 2, 5, 2, 10, 10, 16
ROWS = R * T * K

TYPES = {
    "x": "memref<4x24xf32>",
    "t": "tensor<4x24xf32>",
    "half": "tensor<4x24xf16>",
    "ub": "tensor<4x24xf32, #tile.space<ub>>",
    "win": "memref<6x32xf32>",
    "sig": "memref<16xi32>",
    "tokens": f"tensor<{T}x{H}xbf16>",
    "ids": f"tensor<{T}x{K}xi32>",
    "data": f"memref<{R}x{E}x{SLOTS}x{WIDTH}xbf16>",
    "flag": f"memref<{E}x{R}x2xi32>",
    "counts": f"tensor<{E}xi32>",
    "parts": "memref<4xi32>",
    "sent": f"tensor<{E * R}xi32>",
    "rows": f"tensor<{ROWS}x{H}xbf16>",
    "info": f"tensor<{ROWS}x3xi32>",
    "n": "memref<1xi32>",
    "count": "tensor<1xi32, #tile.space<ub>>",
    "buf": f"memref<{T * K}x{H}xbf16>",
    "arrived": f"memref<{T}x8xi32>",
    "spaced": f"memref<{T * 8}xi32>",
    "w": f"tensor<{T}x{K}xf32>",
    "token": "!tile.token",
}


def program(parameters, body, results=""):
    """`parameters` and `results` are names of types. `%r0` and so on are returned."""
    arguments = ", ".join(f"%{name}: !{name}" for name in parameters.split())
    types = ", ".join(f"!{name}" for name in results.split())
    returned = ", ".join(f"%r{n}" for n in range(len(results.split())))
    text = f"""
        func.func @f({arguments}) -> ({types}) {{
          %me = tile.rank : () -> index
          %size = tile.group_size : () -> index
          %one = arith.constant 1 : index
          %sum = arith.addi %me, %one : index
          %next = arith.remsi %sum, %size : index
          {body}
          func.return {returned}{" : " * bool(results)}{types}
        }}"""
    return re.sub(r"!(\w+)\b(?!\.)", lambda name: TYPES[name[1]], text)


def case(opcode, parameters, body, inputs, expected, results=""):
    inputs = [np.ascontiguousarray(x) for x in inputs]
    return Case(opcode, program(parameters, body, results), inputs, expected, ranks=R)


def changed(array, index, values):
    copy = array.copy()
    copy[index] = values
    return copy


rng = np.random.default_rng(0)
X = rng.integers(-9, 9, (R, 4, 24)).astype(np.float32)
WIN = rng.integers(-9, 9, (R, 6, 32)).astype(np.float32)
SIG = np.zeros((R, 16), np.int32)
BOX = np.s_[:, 1:5, 8:32]

SHMEM = [
    case(
        "bind_tensor",
        "",
        '%r0 = tile.bind_tensor {group = "tp"} : () -> !win',
        [],
        [np.zeros_like(WIN)],
        "win",
    ),
    case(
        "shmem_put",
        "half win",
        "tile.shmem_put %half, %win[1, 8], %next : (!half, !win, index) -> ()",
        [X.astype(np.float16), WIN],
        [changed(WIN, BOX, np.roll(X, 1, 0))],
    ),
    case(
        "shmem_put",
        "x win",
        'tile.shmem_put %x, %win[1, 8] {rank = 2, atomic = "add"} : (!x, !win) -> ()',
        [X, WIN],
        [changed(WIN, np.s_[2, 1:5, 8:], WIN[2, 1:5, 8:] + X.sum(0))],
    ),
    case(
        "shmem_store",
        "x win",
        """%ub = tile.copy_in %x[0, 0] valid [3, 20] : (!x) -> !ub
           tile.shmem_store %ub, %win[1, 8], %next : (!ub, !win, index) -> ()""",
        [X, WIN],
        [changed(WIN, np.s_[:, 1:4, 8:28], np.roll(X, 1, 0)[:, :3, :20])],
    ),
    case(
        "shmem_get",
        "win",
        """%r0 = tile.shmem_get %win[1, 8], %next : (!win, index) -> !half
           %r1 = tile.shmem_get %win[1, 8] {rank = 0} : (!win) -> !x""",
        [WIN],
        [np.roll(WIN[BOX], -1, 0).astype(np.float16), WIN[BOX][[0] * R]],
        "half x",
    ),
    case(
        "shmem_load",
        "x win",
        """%ub = tile.shmem_load %win[1, 8], %next : (!win, index) -> !ub
           tile.copy_out %ub, %x[0, 0] : (!ub, !x) -> ()""",
        [X, WIN],
        [np.roll(WIN[BOX], -1, 0)],
    ),
    case(
        "shmem_set",
        "win sig",
        """%x = tile.view %win[1, 8] {inplace} : (!win) -> !x
           tile.shmem_set %x : (!x) -> ()
           tile.shmem_set %sig {is_data = false} : (!sig) -> ()""",
        [WIN, SIG + 7],
        [changed(WIN, BOX, 0), SIG],
    ),
    case(
        "shmem_signal",
        "sig",
        """tile.shmem_signal %sig[8] {notify_all, atomic = "add", value = -2} : (!sig) -> ()
           tile.shmem_signal %sig[%me] {rank = 1} : (!sig) -> ()""",
        [SIG + 7],
        [changed(changed(SIG + 7, np.s_[:, 8], 7 - 2 * R), np.s_[1, :R], 1)],
    ),
    case(
        "shmem_wait_until",
        "sig",
        """tile.shmem_signal %sig[0], %next {value = 5} : (!sig, index) -> ()
           tile.shmem_signal %sig[8] {notify_all, atomic = "add"} : (!sig) -> ()
           tile.shmem_wait_until %sig[0] {expected = 5} : (!sig) -> ()
           tile.shmem_wait_until %sig[8], %size {reset} : (!sig, index) -> ()""",
        [SIG],
        [changed(SIG, np.s_[:, 0], 5)],
    ),
]

TOKENS = rng.standard_normal((R, T, H)).astype(bfloat16)
IDS = rng.choice([0, 1, 1, 1, 2, 3, 5], (R, T, K)).astype(np.int32)  # expert 4 gets no token
NO_DATA = np.zeros((R, R, E, SLOTS, WIDTH), bfloat16)
NO_FLAG = np.zeros((R, E, R, 2), np.int32)


def filled(sends):
    data = NO_DATA.copy()
    for place, (source, token, k) in sends:
        data[place][:H] = TOKENS[source, token]
        data[place].view(np.int32)[-3:] = source, token, k
    return data


def slot(source, token, k):
    expert = IDS[source, token, k]
    earlier = (IDS[source].ravel()[: token * K + k] == expert).sum()
    return expert // E, source, expert % E, earlier


DATA = filled((slot(*triple), triple) for triple in np.ndindex(R, T, K))
SENT = (IDS[..., None] == np.arange(R * E)).sum((1, 2)).T.reshape(R, E, R)
FLAG = np.stack([np.ones_like(SENT), SENT], -1).astype(np.int32)
COUNTS = SENT.sum(-1).astype(np.int32)
PACKED, INFO = np.zeros((R, ROWS, H), bfloat16), np.zeros((R, ROWS, 3), np.int32)
for rank in range(R):
    own = np.concatenate([np.argwhere(rank * E + expert == IDS) for expert in range(E)])
    INFO[rank, : len(own)], PACKED[rank, : len(own)] = own, TOKENS[own[:, 0], own[:, 1]]
RETURNED = TOKENS.repeat(K, 1)
ARRIVED = changed(np.zeros((R, T, 8), np.int32), np.s_[..., 0], K)
SPACED = ARRIVED.reshape(R, -1)

# 1 + 1/256 lies half way between two bf16, and goes away from zero and not to the even one.
RESULTS = np.tile(np.array([[1], [1 / 128]], bfloat16), (R, T, H))
WEIGHTS = np.tile(np.float32([1, 0.5]), (R, T, 1)) * np.float32([1, -1, 2, 4, -8])[:, None]
COMBINED = (np.tile(WEIGHTS[..., :1], H) * (1 + 1 / 128)).astype(bfloat16)

MOE = [
    case(
        "send_to_routing_expert",
        "tokens data ids",
        """tile.send_to_routing_expert %tokens, %data, %ids {row_start = 1}
             : (!tokens, !data, !ids) -> ()""",
        [TOKENS, NO_DATA, IDS],
        [filled((slot(*triple), triple) for triple in np.ndindex(R, T, K) if triple[1])],
    ),
    case(
        "send_to_shared_expert",
        "tokens data",
        "tile.send_to_shared_expert %tokens, %data : (!tokens, !data) -> ()",
        [TOKENS, NO_DATA],
        [filled(((0, source, 0, t), (source, t, 1)) for source, t in np.ndindex(R, T))],
    ),
    case(
        "copy_to_local_expert",
        "tokens",
        "%r0 = tile.copy_to_local_expert %tokens {row_count = 4} : (!tokens) -> !tokens",
        [TOKENS],
        [changed(TOKENS, np.s_[:, 4:], 0)],
        "tokens",
    ),
    case(
        "dispatch_set_flag",
        "ids flag",
        "tile.dispatch_set_flag %ids, %flag {expert_start = 1} : (!ids, !flag) -> ()",
        [IDS, NO_FLAG],
        [changed(FLAG, np.s_[0, 0], 0)],
    ),
    case(
        "ffn_sched",
        "flag parts",
        """%r0 = tile.ffn_sched %flag : (!flag) -> !counts
           tile.ffn_sched %flag, %parts {expert_start = 1, rank_count = 2, tile_index = 3}
             : (!flag, !parts) -> ()""",
        [FLAG, np.full((R, 4), -1, np.int32)],
        [COUNTS, changed(np.full((R, 4), -1, np.int32), np.s_[:, 3], SENT[:, 1, :2].sum(-1))],
        "counts",
    ),
    case(
        "ffn_batching",
        "data flag counts",
        """%r0, %valid = tile.ffn_batching %data, %flag, %counts
             : (!data, !flag, !counts) -> (!rows, !counts)""",
        [DATA, FLAG, COUNTS],
        [PACKED],
        "rows",
    ),
    case(
        "ffn_combineinfo",
        "data flag sent",
        """%r0 = tile.ffn_combineinfo %data, %flag, %sent {rank_start = 1, rank_count = 1}
             : (!data, !flag, !sent) -> !info""",
        [DATA, FLAG, SENT.reshape(R, -1).astype(np.int32)],
        [INFO * (INFO[..., :1] == 1)],
        "info",
    ),
    case(
        "ffn_validcnt",
        "counts flag",
        "%r0 = tile.ffn_validcnt %counts, %flag : (!counts, !flag) -> !counts",
        [0 * COUNTS, FLAG],
        [COUNTS],
        "counts",
    ),
    case(
        "moe_distributed_combine_send",
        "rows info n buf spaced",
        """%count = tile.copy_in %n[0] : (!n) -> !count
           tile.moe_distributed_combine_send %rows, %info, %count, %buf, %spaced
             : (!rows, !info, !count, !buf, !spaced) -> ()""",
        [PACKED, INFO, COUNTS.sum(1, np.int32)[:, None], np.zeros_like(RETURNED), 0 * SPACED],
        [RETURNED, SPACED],
    ),
    case(
        "moe_distributed_combine_receive",
        "w buf arrived",
        """%r0 = tile.moe_distributed_combine_receive %w, %buf, %arrived
             : (!w, !buf, !arrived) -> !tokens""",
        [WEIGHTS, RESULTS, ARRIVED],
        [COMBINED],
        "tokens",
    ),
]

CASES = [*SHMEM, *MOE]


def misuse(opcode, operands, attributes, results, message):
    names, given = ", ".join(f"%{x}" for x in operands.split()), operands.split()
    types = [", ".join(f"!{name}" for name in names) for names in (given, results.split())]
    assigned = f"%r:{len(results.split())} = " * bool(results)
    body = f"{assigned}tile.{opcode} {names} {attributes} : ({types[0]}) -> ({types[1]})"
    return program(" ".join(dict.fromkeys(given)), body), message


MISUSES = [
    misuse("bind_tensor", "", "", "t", "it must be a memref"),
    misuse("shmem_put", "win x", "{rank = 0}", "", "does not fit in the shared tensor"),
    misuse("shmem_store", "x win", "{rank = 0}", "", "x must be in ub"),
    misuse("shmem_get", "win", "", "x", "needs either the attribute 'rank'"),
    misuse("shmem_get", "win", "{rank = 0, inplace}", "x", "'inplace' gives all of win"),
    misuse("shmem_load", "win", "{rank = -1}", "ub", "'rank' cannot be negative"),
    misuse("shmem_set", "win", "{is_data = false}", "", "sig must be i32"),
    misuse("shmem_signal", "sig", "{value = 2147483648}", "", "does not fit in an i32"),
    misuse("shmem_wait_until", "sig", "{reset}", "", "needs either the attribute 'expected'"),
    misuse("send_to_routing_expert", "rows data ids", "", "", "number of tokens must agree"),
    misuse("send_to_routing_expert", "tokens data ids", "{rank_start = 1}", "", "'rank_start'"),
    misuse("send_to_shared_expert", "rows data", "", "", "data needs 30 slots"),
    misuse("copy_to_local_expert", "tokens", "{row_count = 6}", "tokens", "rows 0 to 6 are out"),
    misuse("dispatch_set_flag", "ids flag", "{experts_per_rank = 3}", "", "experts on a rank"),
    misuse("ffn_sched", "flag", "{expert_start = 0, tile_index = 2}", "counts", "tile 2 is out"),
    misuse("ffn_batching", "data flag counts", "", "rows", "gives 2 result"),
    misuse("ffn_combineinfo", "data flag counts", "", "ids", "the triple"),
    misuse("ffn_validcnt", "counts", "", "counts", "takes 2 or 3 tensor operand"),
    misuse("moe_distributed_combine_send", "tokens info count buf arrived", "", "", "rows must"),
    misuse("moe_distributed_combine_receive", "ids buf arrived", "", "tokens", "w must be f32"),
]
