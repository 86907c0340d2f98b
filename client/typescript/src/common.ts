export { ClosedError, FencedError, LogChangedError, type RowError, SluiceError } from "./errors.js";
export type { Format, ProducerOptions, Result, SendOptions, Status, WaitOptions } from "./options.js";
export type { Producer } from "./producer.js";
export { Decimal, type Row } from "./rows.js";
export type { Token } from "./session.js";
