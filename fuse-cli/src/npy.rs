//! NumPy's `.npy` files. `npyz` reads and writes the header; the data is moved as plain bytes.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpu_fuse::{Array, ArraySpec, DType, Device, Program};
use npyz::{Endianness, NpyHeader, Order, TypeStr, WriteOptions, WriterBuilder};

use crate::replace::Replacements;

/// NumPy's code for each dtype that it has, without the byte order.
const CODES: [(DType, &str); 12] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

/// A file whose header has been read and checked.
pub struct NpyFile {
    /// The array as it lies in the file: one in Fortran order keeps that layout.
    pub spec: ArraySpec,
    path: PathBuf,
    file: File,
    big_endian: bool,
    bytes: u64,
}

impl NpyFile {
    pub fn open(path: &Path) -> Result<NpyFile> {
        NpyFile::read_header(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn read_header(path: &Path) -> Result<NpyFile> {
        let mut file = File::open(path)?;
        let header = NpyHeader::from_reader(&mut file).map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => anyhow::anyhow!("it is truncated inside its header"),
            std::io::ErrorKind::InvalidData => {
                anyhow::anyhow!(
                    "it is not a file as numpy.save writes: {error}\n\
                     help: load a .npz archive or a text file in NumPy, and save each array with numpy.save"
                )
            }
            _ => error.into(),
        })?;
        let Some((dtype, big_endian)) = element_type(&header.dtype()) else {
            bail!(
                "its dtype {} is not supported\nhelp: convert it with `astype` to bool, an integer type, \
                 float16, float32 or float64",
                header.dtype().descr()
            );
        };
        let mut shape =
            header.shape().iter().map(|&extent| extent.try_into()).collect::<Result<Vec<usize>, _>>()?;
        let bytes = crate::argument::byte_count(dtype, &shape)? as u64;
        let fortran = header.order() == Order::Fortran;
        if fortran {
            shape.reverse();
        }
        let mut spec = ArraySpec::contiguous(dtype, &shape);
        if fortran {
            spec.shape.reverse();
            spec.strides.reverse();
        }
        let mut npy = NpyFile { spec, path: path.to_owned(), file, big_endian, bytes };
        // A pipe has no length, so there a shortfall shows when the data is read.
        if let metadata = npy.file.metadata()?
            && metadata.is_file()
        {
            let header_bytes = npy.file.stream_position()?;
            npy.check_length(metadata.len().saturating_sub(header_bytes))?;
        }
        Ok(npy)
    }

    fn check_length(&self, found: u64) -> Result<()> {
        let ArraySpec { dtype, shape, .. } = &self.spec;
        let needed = self.bytes;
        ensure!(
            found >= needed,
            "it is truncated: {dtype}{shape:?} needs {needed} bytes of data, and it has {found}"
        );
        Ok(())
    }

    pub fn upload(&self, device: &Device) -> Result<Array> {
        let ArraySpec { dtype, shape, strides, .. } = &self.spec;
        let mut data = self.read_data().with_context(|| format!("cannot read {}", self.path.display()))?;
        if self.big_endian {
            data.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        let flat = device.upload_bytes(*dtype, &data, &[data.len() / dtype.size()])?;
        Ok(flat.as_strided(shape, strides, 0)?)
    }

    fn read_data(&self) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        data.try_reserve_exact(self.bytes as usize)?;
        (&self.file).take(self.bytes).read_to_end(&mut data)?;
        self.check_length(data.len() as u64)?;
        Ok(data)
    }
}

/// Our dtype for one of NumPy's, and whether it is big-endian.
fn element_type(dtype: &npyz::DType) -> Option<(DType, bool)> {
    let npyz::DType::Plain(plain) = dtype else { return None };
    let code = format!("{}{}", plain.type_char().to_str(), plain.size_field());
    let (dtype, _) = CODES.iter().find(|(_, known)| *known == code)?;
    Some((*dtype, plain.endianness() == Endianness::Big))
}

/// Adds `array` to `files`, in C order. The floats that NumPy lacks are widened to `f32`.
pub fn save(array: &Array, path: &Path, files: &mut Replacements) -> Result<()> {
    let Some((dtype, code)) = CODES.iter().find(|(dtype, _)| *dtype == array.dtype()) else {
        return save(&Program::parse("x as f32")?.call(&[array.into()])?[0], path, files);
    };
    let data = array.to_bytes()?;
    let plain: TypeStr = format!("{}{code}", if dtype.size() == 1 { '|' } else { '<' }).parse()?;
    let shape: Vec<u64> = array.shape().iter().map(|&extent| extent as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(plain)).shape(&shape);
    files.write(path, |file| options.writer(file).write_header_only()?.write_all(&data))
}
