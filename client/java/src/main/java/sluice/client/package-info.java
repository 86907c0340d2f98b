/**
 * Sends rows to a Sluice gateway, exactly once.
 *
 * <p>A {@link sluice.client.Producer} gathers rows into numbered batches and pipelines them over one gRPC
 * stream. It keeps each batch until the gateway has made it durable, and after any passing failure it
 * reconnects and resends the batch unchanged, which the gateway recognises. Its memory is bounded: sends
 * block while it is full. Rows are safe once {@code flush} or {@code close} has returned.
 */
package sluice.client;
