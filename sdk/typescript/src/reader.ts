import { type ByteSource, hasLineEnd, readLines } from "./body.js";
import type { Bytes } from "./bytes.js";
import { messageOf, Refused, Truncated, VerifierdError } from "./errors.js";
import { type Message, parseObject, readMessage } from "./message.js";
import { leafOf, receiptId } from "./receipt.js";
import type { Bundle, Payload, Receipt } from "./types.js";
import type { Accept } from "./verdict.js";

type Verify = (message: Message, scope: Payload["binding_scope"]) => Promise<Accept>;

/** The accepted bytes of one session, from its first segment to its final one. It can be read once. */
export class StreamReader implements AsyncIterable<Bytes> {
  /** The verdict on the last segment that was accepted. */
  verdict: Accept | undefined;
  /** The bundle that ends in that segment. Join the final one to build on the stream. */
  bundle: Bundle | undefined;

  readonly #source: Response | ByteSource;
  readonly #maxBytes: number;
  readonly #verify: Verify;
  #isTaken = false;

  constructor(source: Response | ByteSource, maxBytes: number, verify: Verify) {
    this.#source = source;
    this.#maxBytes = maxBytes;
    this.#verify = verify;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Bytes, void> {
    if (this.#isTaken) {
      throw new VerifierdError("a stream can be read only once");
    }
    this.#isTaken = true;
    let previous: Bundle | undefined;
    for await (const line of readLines(await bodyOf(this.#source), this.#maxBytes)) {
      if (line.every((byte) => byte <= 0x20)) {
        continue;
      }
      const message = await readNext(line, previous);
      const { payload } = leafOf(message.bundle);
      this.verdict = await this.#verify(message, payload.binding_scope);
      this.bundle = message.bundle;
      previous = message.bundle;
      if (message.output.length > 0) {
        yield message.output;
      }
      if (payload.segment?.final) {
        return;
      }
    }
    throw new Truncated();
  }
}

async function bodyOf(source: Response | ByteSource): Promise<ByteSource> {
  if (!("ok" in source)) {
    return source;
  }
  if (!source.ok) {
    await source.body?.cancel();
    throw new Refused(source.status, "the producer did not answer with a stream");
  }
  return source.body ?? [];
}

async function readNext(line: Bytes, previous: Bundle | undefined): Promise<Message> {
  let sent: Record<string, unknown> | undefined;
  try {
    sent = parseObject(line);
    const { receipt, ...members } = sent;
    const message = readMessage(receipt ? withLeaf(members, receipt as Receipt, previous) : members);
    await checkFollows(leafOf(message.bundle).payload, previous && leafOf(previous));
    return message;
  } catch (cause) {
    if (!sent && !hasLineEnd(line)) {
      throw new Truncated({ cause });
    }
    throw new VerifierdError(`segment ${nextIndex(previous && leafOf(previous))}: ${messageOf(cause)}`, { cause });
  }
}

/** Gives a line that has only a receipt the bundle of the line before, with that receipt as its leaf. */
function withLeaf(
  members: Record<string, unknown>,
  leaf: Receipt,
  previous: Bundle | undefined,
): Record<string, unknown> {
  if (members.bundle) {
    throw new TypeError("a line has bundle or receipt, not both");
  }
  if (!previous) {
    throw new TypeError("the line has only a receipt, but a stream's first line needs the whole bundle");
  }
  return { ...members, bundle: { ...previous, chain: previous.chain.with(-1, leaf) } };
}

function nextIndex(last: Receipt | undefined): number {
  return (last?.payload.segment?.index ?? -1) + 1;
}

/** The verifier cannot check this, because it accepts the next segment of any session that is open. */
async function checkFollows(next: Payload, last: Receipt | undefined): Promise<void> {
  if (!next.segment) {
    throw new TypeError("the receipt is not a segment of a stream");
  }
  if (next.segment.index !== nextIndex(last)) {
    throw new TypeError("another segment arrived instead");
  }
  if (
    last &&
    (sessionOf(next) !== sessionOf(last.payload) || next.segment.prev?.toLowerCase() !== (await receiptId(last)))
  ) {
    throw new TypeError("it belongs to another stream");
  }
}

function sessionOf({ deployer, system_id, context, segment }: Payload): string {
  return JSON.stringify([deployer, system_id, context?.tenant_id, segment?.session_id]);
}
