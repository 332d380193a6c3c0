use bytes::BufMut;

use crate::{Command, DecodeError, Encoding, Fields, Language, Reader};

pub fn decode(header: &[u8]) -> Result<Command, DecodeError> {
    let mut reader = Reader::new(header, "binary header");
    let mut command = Command::new(reader.i16()?.into());
    command.encoding = Encoding::Binary;
    command.language = Language(reader.u8()?);
    command.version = reader.i16()?.into();
    command.opaque = reader.i32()?;
    command.flag = reader.i32()?;
    let remark_bytes = reader.u32()? as usize;
    command.remark = reader.text(remark_bytes)?.to_owned();

    let fields_bytes = reader.u32()? as usize;
    let mut reader = Reader::new(reader.bytes(fields_bytes)?, "binary header");
    command.fields = Fields::with_capacity(16, fields_bytes);
    while !reader.rest().is_empty() {
        let name_bytes = reader.u16()?.into();
        let name = reader.text(name_bytes)?;
        let value_bytes = reader.u32()? as usize;
        command.fields.push(name, reader.text(value_bytes)?);
    }
    Ok(command)
}

pub fn encode(command: &Command, output: &mut Vec<u8>) {
    output.put_i16(command.code as i16);
    output.put_u8(command.language.0);
    output.put_i16(command.version as i16);
    output.put_i32(command.opaque);
    output.put_i32(command.flag);
    output.put_u32(command.remark.len() as u32);
    output.put_slice(command.remark.as_bytes());
    output.put_u32(
        command.fields.iter().map(|(name, value)| (6 + name.len() + value.len()) as u32).sum(),
    );
    for (name, value) in command.fields.iter() {
        output.put_u16(name.len() as u16);
        output.put_slice(name.as_bytes());
        output.put_u32(value.len() as u32);
        output.put_slice(value.as_bytes());
    }
}
