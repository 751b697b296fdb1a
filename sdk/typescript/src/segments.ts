import { type Bytes, concat, utf8 } from "./bytes.js";

export type Chunks = AsyncIterable<string | Uint8Array> | Iterable<string | Uint8Array>;

/** How long a small chunk waits for more. Each segment costs the consumer a verdict. */
export const GATHER_MS = 200;
/** The amount that is worth a segment without further waiting. */
const GATHER_BYTES = 16 << 10;
/** A consumer holds a segment in memory until it is accepted. */
const MAX_SEGMENT_BYTES = 1 << 20;

/** Regroups chunks into segments of whole characters. It yields a final one only if the chunks end normally. */
export async function* gatherSegments(
  chunks: Chunks,
  gatherMs: number,
): AsyncGenerator<{ content: Bytes; final: boolean }> {
  const source = encodeChunks(chunks);
  let gathered: Bytes = new Uint8Array();
  let timer: ReturnType<typeof setTimeout> | undefined;
  let due: Promise<"due"> | undefined;
  let next: Promise<IteratorResult<Uint8Array>> | undefined;
  try {
    for (;;) {
      next ??= source.next();
      const event = await (due ? Promise.race([due, next]) : next);
      if (event !== "due") {
        next = undefined;
        if (event.done) {
          break;
        }
        gathered = concat([gathered, event.value]);
        if (gatherMs > 0 && gathered.length < GATHER_BYTES) {
          due ??= new Promise((resolve) => {
            timer = setTimeout(() => {
              resolve("due");
            }, gatherMs);
          });
          continue;
        }
      }
      clearTimeout(timer);
      due = undefined;
      for (let length = segmentLength(gathered); length > 0; length = segmentLength(gathered)) {
        yield { content: gathered.subarray(0, length), final: false };
        gathered = gathered.subarray(length);
      }
    }
    yield { content: gathered, final: true };
  } finally {
    clearTimeout(timer);
    // This is not awaited, because it would wait for a source that is still producing its next chunk.
    source.return(undefined).catch(() => undefined);
  }
}

/** Encodes text chunks, which may divide a surrogate pair between them. */
async function* encodeChunks(chunks: Chunks): AsyncGenerator<Uint8Array> {
  let half = "";
  for await (const chunk of chunks) {
    if (typeof chunk === "string") {
      const text = half + chunk;
      half = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
      yield utf8(text.slice(0, text.length - half.length));
    } else if (chunk instanceof Uint8Array && half === "") {
      yield chunk;
    } else {
      throw new TypeError("a stream's chunks must be well-formed text, or bytes");
    }
  }
  yield utf8(half); // This throws if the text ends inside a pair.
}

/** Returns how much of the bytes fits in a segment, without an unfinished UTF-8 character at its end. */
function segmentLength(bytes: Uint8Array): number {
  const end = Math.min(bytes.length, MAX_SEGMENT_BYTES);
  for (let start = end - 1; start >= Math.max(0, end - 3); start--) {
    // A character's first byte has as many leading ones as the character has bytes.
    const leadingOnes = Math.clz32(~((bytes[start] as number) << 24));
    if (leadingOnes !== 1) {
      return start + leadingOnes > end ? start : end;
    }
  }
  return end;
}

/** Takes each value only when the reader asks, so that an error discards none. */
export function toReadableStream<T>(values: AsyncGenerator<T>): ReadableStream<T> {
  const source: UnderlyingDefaultSource<T> = {
    async pull(controller) {
      const next = await values.next();
      if (next.done) {
        controller.close();
      } else {
        controller.enqueue(next.value);
      }
    },
    cancel() {
      values.return(undefined).catch(() => undefined);
    },
  };
  return new ReadableStream(source, { highWaterMark: 0 });
}
