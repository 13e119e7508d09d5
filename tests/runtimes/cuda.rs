use super::{assert_ioctl, frames_in, main_stack, names_in};
use crate::support::gpu::{self, CUDA_DRIVER, CUDA_RUNTIME, KERNELS, Stuck};
use crate::support::{Build, attach, conda, run, snapshot, status_field, thread_state, threads};

/// libcuda has no symbol table, and the exports nearest to these frames are other functions. `hidden` is the number
/// of frames under `cuInit` that eu-stack finds in this version.
#[track_caller]
fn assert_stuck_in_cu_init(stuck: &Stuck, hidden: usize) {
    let report = snapshot(stuck.pid());
    let stack = main_stack(&report, stuck.pid());
    stack
        .assert_chain(&["cuInit", "start_device", "main"])
        .assert_at("start_device", CUDA_DRIVER, "starts the driver");
    assert_eq!(
        names_in(stack, "libcuda"),
        [vec![None; hidden], vec![Some("cuInit")]].concat(),
        "{stack}"
    );
    assert!(
        frames_in(stack, "libcuda")
            .iter()
            .all(|frame| frame.offset.is_some()),
        "{stack}"
    );
    assert_ioctl(&report, stuck.pid(), "NV_ESC_RM_CONTROL");

    let helper = report.stack(threads(stuck.pid())[1]);
    assert_eq!(names_in(helper, "libcuda"), [None; 3], "{helper}");
}

#[test]
#[ignore = "needs cuda12"]
fn driver_575_is_walked_without_false_names() {
    assert_stuck_in_cu_init(&gpu::cuda_parked("cuda12"), 8);
}

#[test]
#[ignore = "needs cuda13"]
fn driver_595_is_walked_without_false_names() {
    assert_stuck_in_cu_init(&gpu::cuda_parked("cuda13"), 9);
}

#[test]
#[ignore = "needs cuda12"]
fn a_thread_wedged_in_driver_575_is_walked() {
    assert_stuck_in_cu_init(&gpu::cuda_wedged("cuda12"), 8);
}

#[test]
#[ignore = "needs cuda13"]
fn a_thread_wedged_in_driver_595_is_walked() {
    assert_stuck_in_cu_init(&gpu::cuda_wedged("cuda13"), 9);
}

#[test]
#[ignore = "needs cuda13"]
fn a_wedged_thread_is_walked_and_let_go_when_all_are_to_be_stopped() {
    let stuck = gpu::cuda_wedged("cuda13");
    let report = attach(stuck.pid(), &["--samples", "2", "--stop", "all"]);
    main_stack(&report, stuck.pid()).assert_chain(&["cuInit", "start_device", "main"]);
    assert_eq!(thread_state(stuck.pid()), Some('D'));
    for tid in threads(stuck.pid()) {
        assert_eq!(status_field(tid, "TracerPid").as_deref(), Some("0"));
    }
}

#[test]
#[ignore = "needs cuda13, nvcc"]
fn the_runtime_is_walked_as_a_library_and_linked_in() {
    for linking in ["shared", "static"] {
        let stuck = gpu::cudart_parked(linking);
        let report = snapshot(stuck.pid());
        let stack = main_stack(&report, stuck.pid()).assert_order(&["cuInit", "cudaFree"]);
        stack
            .assert_chain(&["cudaFree", "release_buffer", "main"])
            .assert_at("release_buffer", CUDA_RUNTIME, "frees");
        if linking == "shared" {
            assert_eq!(
                names_in(stack, "libcudart"),
                [None, None, None, None, Some("cudaFree")],
                "{stack}"
            );
        }
    }
}

#[test]
#[ignore = "needs nvcc"]
fn the_gpu_suites_program_compiles_and_says_when_it_has_no_gpu() {
    let mut program = Build::new(KERNELS)
        .compiler(conda("nvcc").join("bin/nvcc"))
        .flag("-O2")
        .command();
    run(program
        .args(["healthy", "spin"])
        .env("CUDA_VISIBLE_DEVICES", ""))
    .code(1)
    .stderr_has(" failed: ");
}
