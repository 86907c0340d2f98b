package sluice.client;

import java.nio.ByteBuffer;
import java.util.List;

/**
 * What became of the rows of a durable batch. Do not resend rejected rows.
 *
 * @param data the batch as it was sent, read-only; rows given to {@code send} are one to a line
 * @param duplicate an attempt whose answer was lost had stored the batch: the counts are its own, and
 *     {@code errors} is empty
 * @param errors the first 100 rejected rows
 */
public record Result(
    long sequence,
    String offsetToken,
    ByteBuffer data,
    int accepted,
    int rejected,
    int filtered,
    int deduplicated,
    boolean duplicate,
    List<RowError> errors) {}
