import { type Bytes, concat } from "./bytes.js";
import { Refused, Truncated } from "./errors.js";

export type ByteSource = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

const NEWLINE = 0x0a;

/** Reads a body to its end. It stops with a {@link Refused} of status 413 as soon as that is too long. */
export async function readAll(source: ByteSource | null, maxBytes: number): Promise<Bytes> {
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of source ?? []) {
    length += chunk.length;
    if (length > maxBytes) {
      throw new Refused(413, `the body may be at most ${maxBytes} bytes`);
    }
    chunks.push(chunk);
  }
  return concat(chunks);
}

/** Yields each line of a stream. Only the last can lack its line end. */
export async function* readLines(source: ByteSource, maxBytes: number): AsyncGenerator<Bytes> {
  let parts: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of failAsTruncated(source)) {
    for (let start = 0; start < chunk.length;) {
      const end = chunk.indexOf(NEWLINE, start) + 1 || chunk.length;
      parts.push(chunk.subarray(start, end));
      length += end - start;
      start = end;
      if (length > maxBytes) {
        throw new Refused(413, `a line of a stream may be at most ${maxBytes} bytes`);
      }
      if (chunk[end - 1] === NEWLINE) {
        yield concat(parts);
        parts = [];
        length = 0;
      }
    }
  }
  if (length > 0) {
    yield concat(parts);
  }
}

export function hasLineEnd(line: Uint8Array): boolean {
  return line.at(-1) === NEWLINE;
}

async function* failAsTruncated(source: ByteSource): AsyncGenerator<Uint8Array> {
  try {
    yield* source;
  } catch (cause) {
    throw new Truncated({ cause });
  }
}
