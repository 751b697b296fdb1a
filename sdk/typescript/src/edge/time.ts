// Times are whole microseconds since 1970, which is how precisely the Go signer writes them.

export const SECOND = 1_000_000;
/** How far another clock may be from this one. */
export const LEEWAY = 60 * SECOND;

export function now(): number {
  return Date.now() * 1000;
}

export function parseTime(text: string): number {
  const [, seconds = "", fraction = "", zone = ""] =
    /^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d)$/.exec(text) ?? [];
  const ms = Date.parse(seconds + zone);
  if (Number.isNaN(ms)) {
    throw new TypeError("created_at and expires_at must be RFC 3339 times");
  }
  return ms * 1000 + Number(fraction.slice(0, 6).padEnd(6, "0"));
}

/** Writes a time in UTC, without trailing zeros in its fraction. */
export function formatTime(time: number): string {
  const fraction = time % SECOND;
  const seconds = new Date((time - fraction) / 1000).toISOString().slice(0, -5);
  return `${seconds}${`.${String(fraction).padStart(6, "0")}`.replace(/\.?0*$/, "")}Z`;
}

/** Converts a request's lifetime, whose default is a day. */
export function lifetimeOf(seconds: number | null | undefined): number {
  const given = seconds ?? 86_400;
  if (!Number.isInteger(given) || given < 1 || given >= 2 ** 31) {
    throw new RangeError(`lifetime_seconds must be from 1 to ${2 ** 31 - 1}`);
  }
  return given * SECOND;
}
