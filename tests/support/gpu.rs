//! Real GPU runtimes, stuck in a wait, on a machine with no GPU.

use std::path::{Path, PathBuf};

use super::{
    Build, OrdinaryUser, Scratch, Target, conda, status_field, threads, wait_all_asleep,
    wait_asleep, wait_in_call, wait_in_ioctl, wait_running, wait_state, wait_until,
};

pub const CUDA_DRIVER: &str = "tests/runtimes/programs/cuda_driver.c";
pub const CUDA_RUNTIME: &str = "tests/runtimes/programs/cuda_runtime.cu";
pub const HSAKMT: &str = "tests/runtimes/programs/hsakmt.c";
pub const ROCR: &str = "tests/runtimes/programs/rocr.c";
pub const OPENCL: &str = "tests/runtimes/programs/opencl.c";
pub const KERNELS: &str = "tests/gpu/programs/kernels.cu";

const NV_ESC_RM_CONTROL: u32 = 0xc020_462a;
const AMDKFD_IOC_WAIT_EVENTS: u32 = 0xc018_4b0c;

/// A process whose main thread has reached a wait that it will never leave.
pub struct Stuck {
    pub target: Target,
    _files: Scratch,
}

impl Stuck {
    pub fn pid(&self) -> u32 {
        self.target.pid()
    }
}

/// Asleep in `cuInit`. `driver` is the need `cuda12` or `cuda13`.
pub fn cuda_parked(driver: &str) -> Stuck {
    let stuck = in_cu_init(driver, "parked");
    wait_all_asleep(stuck.pid());
    stuck
}

/// As [`cuda_parked`], but in state D.
pub fn cuda_wedged(driver: &str) -> Stuck {
    let stuck = in_cu_init(driver, "wedged");
    wait_state(stuck.pid(), 'D');
    let is_supervisor = |tid| status_field(tid, "Name").is_some_and(|name| name == "supervisor");
    wait_until("the supervisor to leave", || {
        !threads(stuck.pid()).into_iter().any(is_supervisor)
    });
    threads(stuck.pid())
        .into_iter()
        .skip(1)
        .for_each(wait_asleep);
    stuck
}

/// Asleep in `cudaFree`, with a `static` or `shared` libcudart. Needs `nvcc` and `cuda13`.
pub fn cudart_parked(linking: &str) -> Stuck {
    let program = Build::new(CUDA_RUNTIME)
        .compiler(conda("nvcc").join("bin/nvcc"))
        .flags(["-O2", "--cudart", linking]);
    let stuck = on_libcuda(
        &program,
        &[libcuda("cuda13"), conda("nvcc").join("lib/libcudart.so.13")],
        &[],
    );
    wait_all_asleep(stuck.pid());
    stuck
}

fn libcuda(driver: &str) -> PathBuf {
    conda(driver).join("cuda-compat/libcuda.so.1")
}

fn in_cu_init(driver: &str, how: &str) -> Stuck {
    on_libcuda(
        &Build::new(CUDA_DRIVER).flag("-O2").flag(libcuda(driver)),
        &[libcuda(driver)],
        &[how],
    )
}

/// Never as root, for whom libcuda makes device nodes under /dev.
fn on_libcuda(program: &Build, libraries: &[PathBuf], arguments: &[&str]) -> Stuck {
    let user = OrdinaryUser::default();
    for library in libraries {
        user.install(library, library.file_name().unwrap());
    }
    let target = Target::start(
        user.command(&program.path())
            .args(arguments)
            .env("LD_LIBRARY_PATH", user.home.path()),
    );
    wait_in_ioctl(target.pid(), NV_ESC_RM_CONTROL);
    Stuck {
        target,
        _files: user.home,
    }
}

/// Debian's stripped ROCr 5 (the need `rocr`), or conda-forge's ROCr 6 (`rocr6`), which has symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rocr {
    Five,
    Six,
}

/// Asleep in `hsaKmtWaitOnEvent`. Needs `rocr`.
pub fn hsakmt_blocked() -> Stuck {
    let stuck = on_kfd(Build::new(HSAKMT).flag("-lhsakmt"), &[]);
    wait_in_ioctl(stuck.pid(), AMDKFD_IOC_WAIT_EVENTS);
    stuck
}

/// Asleep in `hsa_signal_wait_scacquire`.
pub fn rocr_blocked(version: Rocr) -> Stuck {
    let stuck = on_rocr(version, "blocked");
    wait_in_ioctl(stuck.pid(), AMDKFD_IOC_WAIT_EVENTS);
    stuck
}

/// Busy in `hsa_signal_wait_scacquire`.
pub fn rocr_spinning(version: Rocr) -> Stuck {
    let stuck = on_rocr(version, "spinning");
    wait_running(stuck.pid());
    stuck
}

fn on_rocr(version: Rocr, how: &str) -> Stuck {
    let mut program = Build::new(ROCR);
    if version == Rocr::Six {
        let prefix = conda("rocr6").display().to_string();
        program = program.flags([format!("-I{prefix}/include"), format!("-L{prefix}/lib")]);
        program = program.flag(format!("-Wl,-rpath,{prefix}/lib"));
    }
    let stuck = on_kfd(program.flag("-lhsa-runtime64"), &[how]);
    wait_until("only the event thread to be left", || {
        threads(stuck.pid()).len() == 2
    });
    wait_in_ioctl(threads(stuck.pid())[1], AMDKFD_IOC_WAIT_EVENTS);
    stuck
}

/// Starts a program on the stand-in for AMD's driver.
pub fn on_kfd(program: Build, arguments: &[&str]) -> Stuck {
    let files = Scratch::default();
    write_topology(&files);
    let mut command = program
        .source("tests/runtimes/programs/kfd_stand_in.c")
        .flags(["-O2", "-rdynamic"])
        .command();
    let target = Target::start(command.args(arguments).current_dir(files.path()));
    Stuck {
        target,
        _files: files,
    }
}

/// What the driver would say in sysfs of a machine with one processor, its memory and no GPU.
fn write_topology(sysfs: &Scratch) {
    let write = |path, lines: &[&str]| {
        sysfs.write(Path::new("topology").join(path), lines.join("\n") + "\n")
    };
    write("generation_id", &["1"]);
    write(
        "system_properties",
        &["platform_oem 0", "platform_id 0", "platform_rev 0"],
    );
    write("nodes/0/gpu_id", &["0"]);
    write(
        "nodes/0/properties",
        &[
            "cpu_cores_count 1",
            "simd_count 0",
            "mem_banks_count 1",
            "cpu_core_id_base 0",
        ],
    );
    write(
        "nodes/0/mem_banks/0/properties",
        &["heap_type 0", "size_in_bytes 4294967296"],
    );
}

/// Asleep in `clFinish`, while one of PoCL's two workers runs an endless kernel. Needs `pocl`.
pub fn opencl_blocked() -> Stuck {
    let files = Scratch::default();
    let mut command = Build::new(OPENCL).flags(["-O2", "-lOpenCL"]).command();
    command.env("POCL_CACHE_DIR", files.path()).envs([
        ("OCL_ICD_VENDORS", "pocl.icd"),
        ("POCL_MAX_PTHREAD_COUNT", "2"),
    ]);
    let target = Target::start(&mut command);
    wait_in_call(target.pid(), libc::SYS_futex);
    Stuck {
        target,
        _files: files,
    }
}
