"""An H100 that XLA can compile for, on a machine that has none."""

import functools

import jax
from jax.experimental import topologies

# The figures of an H100 SXM are those that the OpenXLA authors give in h100_sxm.txtpb.
FIGURES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
OPTIONS = {
    # The tests ask for determinism, which users do not.
    "xla_gpu_deterministic_ops": False,
    # Without a card to time them on, Triton's products may get tiles that do not compile.
    "xla_gpu_enable_triton_gemm": False,
    # These only save time, in making the machine code.
    "xla_gpu_disable_gpuasm_optimizations": True,
    "xla_gpu_enable_llvm_module_compilation_parallelism": True,
}


@functools.cache
def h100():
    figures = " ".join(f"{name}: {value}" for name, value in FIGURES.items())
    described = f"""
        platform_name: "CUDA"
        device_description_str: "NVIDIA H100 80GB HBM3"
        dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{ {figures} cuda_compute_capability {{ major: 9 }} }}
    """
    found = topologies.get_topology_desc(platform="cuda", target_config=described, topology="1x1x1")
    return found.devices[0]


def compiled(jitted, arguments, kernels):
    """For arguments like these. Programs share most kernels, through the file `kernels`."""

    def on_the_card(leaf):
        kind, there = jax.typeof(leaf), jax.sharding.SingleDeviceSharding(h100())
        return jax.ShapeDtypeStruct(
            kind.shape, kind.dtype, sharding=there, weak_type=kind.weak_type
        )

    lowered = jitted.lower(*jax.tree.map(on_the_card, arguments))
    # A card that is not there takes no Python functions. Their calls stay in the program.
    lowered._lowering.compile_args["host_callbacks"] = ()
    return lowered.compile(OPTIONS | {"xla_gpu_kernel_cache_file": str(kernels)})
