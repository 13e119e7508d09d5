//! A process group of torch.distributed: the Python tables about it, and the C++ object behind it.

use hangprobe_model::{Communicator, Memory};
use hangprobe_python::Object;

/// `rank_` and `size_` lie within this many bytes of the start of `c10d::ProcessGroup`.
const HEAD_BYTES: u64 = 64;
const MAX_DESCRIPTION_BYTES: u64 = 256;
/// A `std::string` keeps this many bytes inside itself.
const SHORT_STRING_BYTES: u64 = 15;

pub struct Group {
    /// Each member's rank in the job, and in the group.
    pub members: Vec<(u32, u32)>,
    pub native: Option<NativeGroup>,
    /// PyTorch's own name for it.
    id: Option<String>,
}

pub struct NativeGroup {
    /// The process's own, in the group.
    pub rank: u32,
    /// The `group_desc` that it was made with.
    pub description: String,
    /// The address after that string, where its tables of backends follow.
    pub tables: u64,
}

impl Group {
    /// `table` gives a global of `distributed_c10d`.
    pub fn read<'a>(
        group: Object<'a>,
        table: impl Fn(&str) -> Option<Object<'a>>,
        memory: &dyn Memory,
    ) -> Option<Self> {
        let ranks = table("_pg_group_ranks")?.item_for(group)?;
        let number = |object: Object| u32::try_from(object.int()?).ok();
        let pairs = ranks.items()?.into_iter();
        let members: Vec<_> = pairs
            .map(|(global, local)| number(global).zip(number(local)))
            .collect::<Option<_>>()?;
        (Some(members.len() as u64) == ranks.length()).then(|| Self {
            id: table("_pg_names").and_then(|names| names.item_for(group)?.string()),
            native: NativeGroup::read(group, members.len() as u32, memory),
            members,
        })
    }

    pub fn describe(&self) -> Option<Communicator> {
        let description = self.native.as_ref().map(|native| &*native.description);
        Some(Communicator {
            name: (description.filter(|text| !matches!(*text, "" | "undefined"))).map(Into::into),
            id: Some(self.id.as_deref()?.into()),
            size: Some(self.members.len() as u32),
            members: Some(self.members.iter().map(|member| member.0).collect()),
        })
    }

    pub fn global_rank(&self, local: u32) -> Option<u32> {
        Some(self.members.iter().find(|member| member.1 == local)?.0)
    }
}

impl NativeGroup {
    /// The fields are `rank_`, `size_`, `backendType_` and `pg_desc_`. The known size and a sound string confirm the place.
    fn read(group: Object, size: u32, memory: &dyn Memory) -> Option<Self> {
        // pybind11 keeps the C++ object's address in its first field.
        let start = group.word(0)?;
        (start..start + HEAD_BYTES).step_by(8).find_map(|at| {
            let rank = memory.read_u32(at).filter(|&rank| rank < size)?;
            memory.read_u32(at + 4).filter(|&found| found == size)?;
            Some(Self {
                rank,
                description: std_string(at + 16, memory)?,
                tables: at + 48,
            })
        })
    }
}

/// In libstdc++'s layout: the bytes' address, the length, and then the bytes themselves or else the capacity.
fn std_string(address: u64, memory: &dyn Memory) -> Option<String> {
    let (data, length) = (memory.read_u64(address)?, memory.read_u64(address + 8)?);
    let capacity = match data == address + 16 {
        true => SHORT_STRING_BYTES,
        false => memory.read_u64(address + 16)?.min(MAX_DESCRIPTION_BYTES),
    };
    let mut bytes = vec![
        0;
        usize::try_from(length)
            .ok()
            .filter(|_| length <= capacity)?
            + 1
    ];
    memory.read_exact(data, &mut bytes)?;
    bytes.pop().filter(|&end| end == 0)?;
    String::from_utf8(bytes).ok()
}
