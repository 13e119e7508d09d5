//! NumPy's arrays and numbers, and PyTorch's tensors. The elements, which may be on a device, are never read.

use std::sync::Arc;

use hangprobe_model::Value;

use crate::reader::Object;

const MAX_DIMENSIONS: u64 = 64;

/// In the body of a `PyArrayObject`.
const NUMPY_RANK: u64 = 8;
const NUMPY_SHAPE: u64 = 16;
const NUMPY_DTYPE: u64 = 40;

/// Of the start of a `c10::TensorImpl`, in which its pointer to the Python object lies.
const TORCH_HEAD_WORDS: u64 = 12;
/// `SizesAndStrides` is the rank, and then this many sizes and as many strides, or else a pointer to them.
const TORCH_INLINE_SIZES: u64 = 5;
/// In the order of `c10::ScalarType`.
const TORCH_ELEMENTS: [&str; 16] = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex32",
    "complex64",
    "complex128",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
];

pub(super) fn read(object: Object) -> Option<Value> {
    let type_name: Arc<str> = (*object.type_name()?).into();
    let is_torch = ["torch._C.TensorBase", "torch._C._TensorBase"].map(|it| object.is_instance(it));
    if object.is_instance("numpy.ndarray") {
        numpy_array(object, type_name)
    } else if is_torch.contains(&true) {
        // Before 2.10 a flag comes first.
        let mut fields = [0, 8].into_iter();
        fields.find_map(|field| tensor(object, object.word(field)?, type_name.clone()))
    } else {
        numpy_number(object, type_name.strip_prefix("numpy.")?)
    }
}

fn bytes<const N: usize>(object: Object, address: u64) -> Option<[u8; N]> {
    object.objects.read(|heap| heap.memory.array(address))
}

fn words(object: Object, address: u64, count: u64) -> Option<Vec<u64>> {
    object
        .objects
        .read(|heap| heap.memory.words(address, count))
}

fn numpy_array(object: Object, type_name: Arc<str>) -> Option<Value> {
    let rank = u32::from_le_bytes(bytes(object, object.body() + NUMPY_RANK)?).into();
    let dtype = object.field(NUMPY_DTYPE)?.of_type("numpy.dtype")?;
    let element = object.objects.class(dtype.word(0)?)?;
    (rank <= MAX_DIMENSIONS).then_some(())?;
    Some(Value::Tensor {
        type_name,
        shape: words(object, object.word(NUMPY_SHAPE)?, rank),
        element: Some(element.name.trim_start_matches("numpy.").into()),
        device: None,
    })
}

/// A `float64` is one of Python's floats already.
fn numpy_number(object: Object, kind: &str) -> Option<Value> {
    let at = object.body();
    Some(match kind {
        "bool" | "bool_" => Value::Bool(bytes(object, at)? != [0]),
        "float32" => Value::single(f32::from_le_bytes(bytes(object, at)?)),
        "int32" => Value::Int(i32::from_le_bytes(bytes(object, at)?).into()),
        "int64" => Value::Int(i64::from_le_bytes(bytes(object, at)?).into()),
        "uint32" => Value::Int(u32::from_le_bytes(bytes(object, at)?).into()),
        "uint64" => Value::Int(u64::from_le_bytes(bytes(object, at)?).into()),
        _ => return None,
    })
}

/// The layout is confirmed twice: by the pointer back to the object, and by the number of elements.
fn tensor(object: Object, native: u64, type_name: Arc<str>) -> Option<Value> {
    let head = words(object, native, TORCH_HEAD_WORDS)?;
    // The lowest bit says which of the two owns the other.
    let back = head.iter().position(|word| word & !1 == object.address())?;
    let sizes = native + 8 * (back as u64 + 1);
    let fields = words(object, sizes, 2 * TORCH_INLINE_SIZES + 4)?;
    let &[rank, outside, .., _offset, elements, kinds] = &fields[..] else {
        return None;
    };
    let shape = match rank {
        ..=TORCH_INLINE_SIZES => fields[1..][..rank as usize].to_vec(),
        _ if rank <= MAX_DIMENSIONS => words(object, outside, rank)?,
        _ => return None,
    };
    let product = (shape.iter()).try_fold(1u64, |product, &size| product.checked_mul(size));
    // The element's type is followed by an optional device.
    let [element, high, device, index, has_device, ..] = kinds.to_le_bytes();
    let element = TORCH_ELEMENTS.get(usize::from(u16::from_le_bytes([element, high])));
    let device = match (has_device, device, index.cast_signed()) {
        (1, 0, _) => Some("cpu".into()),
        (1, 1, 0..) => Some(format!("cuda:{index}").into()),
        (1, 12, 0..) => Some(format!("xpu:{index}").into()),
        (1, 14, _) => Some("meta".into()),
        _ => None,
    };
    (product == Some(elements)).then(|| Value::Tensor {
        type_name,
        shape: Some(shape),
        element: element.map(|&name| name.into()),
        device,
    })
}
