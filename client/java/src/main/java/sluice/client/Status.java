package sluice.client;

/**
 * How far a producer has come, its earlier runs included.
 *
 * @param offsetToken of the last durable batch; right after {@code open} it is where to resume, and it is
 *     empty for a new producer
 * @param logId if it differs from that of an earlier run, the gateway's disk was replaced
 */
public record Status(
    long sequence,
    String offsetToken,
    long committedSequence,
    String committedOffsetToken,
    String logId,
    int maxBatchBytes) {}
