//! The names that GPU drivers give their requests.

/// After `AMDKFD_IOC_`, from request 1 on.
#[rustfmt::skip]
const KFD: &[&str] = &[
    "GET_VERSION", "CREATE_QUEUE", "DESTROY_QUEUE", "SET_MEMORY_POLICY", "GET_CLOCK_COUNTERS", "GET_PROCESS_APERTURES",
    "UPDATE_QUEUE", "CREATE_EVENT", "DESTROY_EVENT", "SET_EVENT", "RESET_EVENT", "WAIT_EVENTS", "DBG_REGISTER",
    "DBG_UNREGISTER", "DBG_ADDRESS_WATCH", "DBG_WAVE_CONTROL", "SET_SCRATCH_BACKING_VA", "GET_TILE_CONFIG",
    "SET_TRAP_HANDLER", "GET_PROCESS_APERTURES_NEW", "ACQUIRE_VM", "ALLOC_MEMORY_OF_GPU", "FREE_MEMORY_OF_GPU",
    "MAP_MEMORY_TO_GPU", "UNMAP_MEMORY_FROM_GPU", "SET_CU_MASK", "GET_QUEUE_WAVE_STATE", "GET_DMABUF_INFO",
    "IMPORT_DMABUF", "ALLOC_QUEUE_GWS", "SMI_EVENTS", "SVM", "SET_XNACK_MODE", "CRIU_OP", "AVAILABLE_MEMORY",
];

/// After `NV_ESC_`.
#[rustfmt::skip]
const NVIDIA: &[(u32, &str)] = &[
    (0x27, "RM_ALLOC_MEMORY"), (0x28, "RM_ALLOC_OBJECT"), (0x29, "RM_FREE"), (0x2a, "RM_CONTROL"), (0x2b, "RM_ALLOC"),
    (0x34, "RM_DUP_OBJECT"), (0x35, "RM_SHARE"), (0x39, "RM_I2C_ACCESS"), (0x41, "RM_IDLE_CHANNELS"),
    (0x4a, "RM_VID_HEAP_CONTROL"), (0x4d, "RM_ACCESS_REGISTRY"), (0x4e, "RM_MAP_MEMORY"), (0x4f, "RM_UNMAP_MEMORY"),
    (0x52, "RM_GET_EVENT_DATA"), (0x54, "RM_ALLOC_CONTEXT_DMA2"), (0x57, "RM_MAP_MEMORY_DMA"),
    (0x58, "RM_UNMAP_MEMORY_DMA"), (0x59, "RM_BIND_CONTEXT_DMA"), (0x5c, "RM_EXPORT_OBJECT_TO_FD"),
    (0x5d, "RM_IMPORT_OBJECT_FROM_FD"), (0x5e, "RM_UPDATE_DEVICE_MAPPING_INFO"),
    (200, "CARD_INFO"), (201, "REGISTER_FD"), (206, "ALLOC_OS_EVENT"), (207, "FREE_OS_EVENT"), (209, "STATUS_CODE"),
    (210, "CHECK_VERSION_STR"), (211, "IOCTL_XFER_CMD"), (212, "ATTACH_GPUS_TO_FD"), (213, "QUERY_DEVICE_INTR"),
    (214, "SYS_PARAMS"), (217, "EXPORT_TO_DMABUF_FD"), (218, "WAIT_OPEN_COMPLETE"),
];

/// After `UVM_`. These are plain numbers, with no type letter.
#[rustfmt::skip]
const UNIFIED_MEMORY: &[(u32, &str)] = &[
    (0x3000_0001, "INITIALIZE"), (0x3000_0002, "DEINITIALIZE"), (23, "CREATE_RANGE_GROUP"), (24, "DESTROY_RANGE_GROUP"),
    (25, "REGISTER_GPU_VASPACE"), (26, "UNREGISTER_GPU_VASPACE"), (27, "REGISTER_CHANNEL"), (28, "UNREGISTER_CHANNEL"),
    (29, "ENABLE_PEER_ACCESS"), (30, "DISABLE_PEER_ACCESS"), (31, "SET_RANGE_GROUP"), (33, "MAP_EXTERNAL_ALLOCATION"),
    (34, "FREE"), (37, "REGISTER_GPU"), (38, "UNREGISTER_GPU"), (39, "PAGEABLE_MEM_ACCESS"),
    (42, "SET_PREFERRED_LOCATION"), (43, "UNSET_PREFERRED_LOCATION"), (44, "ENABLE_READ_DUPLICATION"),
    (45, "DISABLE_READ_DUPLICATION"), (46, "SET_ACCESSED_BY"), (47, "UNSET_ACCESSED_BY"), (51, "MIGRATE"),
    (53, "MIGRATE_RANGE_GROUP"), (65, "MAP_DYNAMIC_PARALLELISM_REGION"), (66, "UNMAP_EXTERNAL"),
    (68, "ALLOC_SEMAPHORE_POOL"), (70, "PAGEABLE_MEM_ACCESS_ON_GPU"), (71, "POPULATE_PAGEABLE"),
    (72, "VALIDATE_VA_RANGE"), (73, "CREATE_EXTERNAL_RANGE"), (74, "MAP_EXTERNAL_SPARSE"), (75, "MM_INITIALIZE"),
    (80, "DISCARD"),
];

/// `device` is the path of the file, if that is a device. Other drivers use the same numbers for other things.
pub fn request_name(request: u32, device: Option<&str>) -> String {
    let (letter, number, size) = ((request >> 8) as u8, request & 0xff, request >> 16 & 0x3fff);
    let is = |driver| device.is_none_or(|path| path.contains(driver));
    let find = |table: &[(u32, &'static str)], key| {
        table
            .iter()
            .find(|entry| entry.0 == key)
            .map(|entry| entry.1)
    };
    let named = match letter {
        _ if device.is_some() && is("nvidia-uvm") => {
            find(UNIFIED_MEMORY, request).map(|name| format!("UVM_{name}"))
        }
        b'K' if size > 0 && is("kfd") => KFD
            .get((number as usize).wrapping_sub(1))
            .map(|name| format!("AMDKFD_IOC_{name}")),
        b'F' if size > 0 && is("nvidia") => {
            find(NVIDIA, number).map(|name| format!("NV_ESC_{name}"))
        }
        _ => None,
    };
    named.unwrap_or_else(|| format!("{request:#x}"))
}

#[cfg(test)]
mod tests {
    use super::request_name;

    #[test]
    fn a_request_is_named_only_on_its_own_driver() {
        assert_eq!(
            request_name(0xc018_4b0c, Some("/dev/kfd")),
            "AMDKFD_IOC_WAIT_EVENTS"
        );
        assert_eq!(
            request_name(0xc020_462a, Some("/dev/nvidiactl")),
            "NV_ESC_RM_CONTROL"
        );
        assert_eq!(request_name(51, Some("/dev/nvidia-uvm")), "UVM_MIGRATE");
        assert_eq!(request_name(0xc020_462a, Some("/dev/fb0")), "0xc020462a");
        assert_eq!(request_name(51, None), "0x33");
    }
}
