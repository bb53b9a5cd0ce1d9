// Just enough of the protobuf wire format. An app would generate this from proto/rrproto/v1.

/** A parsed message, whose fields are read by number. */
export class Message {
  #fields = new Map();

  constructor(bytes) {
    let at = 0;
    const take = (length) => {
      if (at + length > bytes.length) throw new Error("a message is cut short");
      return bytes.subarray(at, (at += length));
    };
    const varint = () => {
      for (let value = 0n, shift = 0n; shift < 70n; shift += 7n) {
        const [byte] = take(1);
        value |= BigInt(byte & 0x7f) << shift;
        if (byte < 0x80) return Number(value);
      }
      throw new Error("a varint is too long");
    };
    const readers = { 0: varint, 1: () => take(8), 2: () => take(varint()), 5: () => take(4) };
    while (at < bytes.length) {
      const key = varint();
      const [number, read] = [Math.floor(key / 8), readers[key % 8]];
      if (!read) throw new Error("a field has an unknown wire type");
      if (!this.has(number)) this.#fields.set(number, []);
      this.#fields.get(number).push(read());
    }
  }

  has(number) {
    return this.#fields.has(number);
  }

  #all(number, isExpected) {
    const values = this.#fields.get(number) ?? [];
    if (!values.every(isExpected)) throw new Error("a field has the wrong wire type");
    return values;
  }

  integer(number) {
    return this.#all(number, Number.isInteger).at(-1) ?? 0;
  }

  /** A packed list that must hold exactly one integer. */
  soleInteger(number) {
    const packed = Buffer.concat(this.list(number));
    if (packed.findIndex((byte) => byte < 0x80) !== packed.length - 1) {
      throw new Error("a list does not have exactly one entry");
    }
    return new Message(Buffer.concat([Buffer.of(1 << 3), packed])).integer(1);
  }

  list(number) {
    return this.#all(number, Buffer.isBuffer);
  }

  bytes(number) {
    return this.list(number).at(-1) ?? Buffer.alloc(0);
  }

  text(number) {
    return this.bytes(number).toString();
  }

  texts(number) {
    return this.list(number).map(String);
  }

  message(number) {
    return new Message(Buffer.concat(this.list(number)));
  }

  messages(number) {
    return this.list(number).map((bytes) => new Message(bytes));
  }
}

const varint = (value) =>
  value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...varint(value >>> 7)];

/** Serialize integers and byte strings as fields 1, 2, 3 and so on. */
export function serialize(...values) {
  return Buffer.concat(
    values.flatMap((value, index) =>
      Buffer.isBuffer(value)
        ? [Buffer.of(((index + 1) << 3) | 2, ...varint(value.length)), value]
        : [Buffer.of((index + 1) << 3, ...varint(value))],
    ),
  );
}
