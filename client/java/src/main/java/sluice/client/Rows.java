package sluice.client;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.ser.std.StdDelegatingSerializer;
import com.fasterxml.jackson.databind.util.StdConverter;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.sql.Timestamp;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.util.Arrays;
import java.util.HexFormat;

/** Turns a row into one line of JSON without losing a digit. Errors never quote a value. */
final class Rows {
  static final ObjectMapper MAPPER =
      JsonMapper.builder()
          .enable(StreamWriteFeature.WRITE_BIGDECIMAL_AS_PLAIN)
          .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS)
          .addModule(new JavaTimeModule())
          .addModule(
              new SimpleModule()
                  .addSerializer(byte[].class, new Hex())
                  .addSerializer(ByteBuffer.class, new StdDelegatingSerializer(new Remaining()))
                  .addSerializer(Timestamp.class, new StdDelegatingSerializer(new ToTheNanosecond())))
          .build();

  private static final String ONE_OBJECT = "a row must be one valid JSON object; use sendBatch for several";

  private Rows() {}

  static byte[] encode(ObjectMapper mapper, Object row) {
    byte[] json;
    if (row instanceof String text) {
      json = checked(utf8(text, "a row"));
    } else if (row instanceof byte[] bytes) {
      json = checked(bytes);
    } else {
      json = write(mapper, row);
    }
    byte[] line = Arrays.copyOf(json, json.length + 1);
    for (int i = 0; i < json.length; i++) {
      if (line[i] == '\n' || line[i] == '\r') {
        line[i] = ' '; // In valid JSON these occur only between tokens.
      }
    }
    line[json.length] = '\n';
    return line;
  }

  /** Refuses what getBytes would silently turn into a question mark. */
  static byte[] utf8(String text, String what) {
    if (text.codePoints().anyMatch(c -> Character.getType(c) == Character.SURROGATE)) {
      throw new IllegalArgumentException(what + " holds half a surrogate pair");
    }
    return text.getBytes(StandardCharsets.UTF_8);
  }

  private static byte[] write(ObjectMapper mapper, Object row) {
    try {
      byte[] json = mapper.writeValueAsBytes(row);
      if (json.length == 0 || json[0] != '{') {
        throw new IllegalArgumentException(ONE_OBJECT);
      }
      return json;
    } catch (JsonProcessingException cause) {
      throw new IllegalArgumentException("a " + row.getClass().getName() + " could not be written as JSON", cause);
    }
  }

  /** Checks raw JSON, because a broken row could run into its neighbours. */
  private static byte[] checked(byte[] json) {
    try (JsonParser parser = MAPPER.createParser(new String(json, StandardCharsets.UTF_8))) {
      if (parser.nextToken() == JsonToken.START_OBJECT && parser.skipChildren().nextToken() == null) {
        return json;
      }
    } catch (IOException quotesTheRow) {
      throw new IllegalArgumentException(ONE_OBJECT);
    }
    throw new IllegalArgumentException(ONE_OBJECT);
  }

  /** Jackson's own form is base64, which can pass for the hex of other bytes. */
  private static final class Remaining extends StdConverter<ByteBuffer, byte[]> {
    @Override
    public byte[] convert(ByteBuffer buffer) {
      byte[] bytes = new byte[buffer.remaining()];
      buffer.duplicate().get(bytes);
      return bytes;
    }
  }

  /** Jackson's own form ends at the millisecond. */
  private static final class ToTheNanosecond extends StdConverter<Timestamp, OffsetDateTime> {
    @Override
    public OffsetDateTime convert(Timestamp timestamp) {
      return timestamp.toInstant().atOffset(ZoneOffset.UTC);
    }
  }

  private static final class Hex extends JsonSerializer<byte[]> {
    @Override
    public void serialize(byte[] value, JsonGenerator out, SerializerProvider provider) throws IOException {
      out.writeString(HexFormat.of().formatHex(value));
    }
  }
}
