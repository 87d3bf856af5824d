package taskd;

import com.fasterxml.jackson.core.JsonGenerationException;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParseException;
import com.fasterxml.jackson.core.exc.InputCoercionException;
import com.fasterxml.jackson.core.util.JsonGeneratorDelegate;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonMappingException;
import com.fasterxml.jackson.databind.MappingIterator;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.cfg.CoercionAction;
import com.fasterxml.jackson.databind.cfg.CoercionInputShape;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.exc.InvalidDefinitionException;
import com.fasterxml.jackson.databind.exc.MismatchedInputException;
import com.fasterxml.jackson.databind.exc.UnrecognizedPropertyException;
import com.fasterxml.jackson.databind.type.LogicalType;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.lang.reflect.Type;
import java.util.List;

/** Payloads and results. A value is carried whole or refused. An error says where, but never quotes a value. */
final class Codec {
    static final byte[] EMPTY = {};

    private final ObjectMapper mapper;

    /** Keeps the modules and names of the given mapper, but none of its conversions that lose something. */
    Codec(ObjectMapper given) {
        mapper = given.copy()
                .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
                .enable(DeserializationFeature.FAIL_ON_NULL_FOR_PRIMITIVES)
                .enable(DeserializationFeature.FAIL_ON_NUMBERS_FOR_ENUMS)
                .enable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                .disable(DeserializationFeature.ACCEPT_FLOAT_AS_INT)
                .disable(DeserializationFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
                .disable(SerializationFeature.INDENT_OUTPUT)
                .configure(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES, false);
        for (LogicalType type : List.of(LogicalType.Integer, LogicalType.Float, LogicalType.Boolean)) {
            refuse(type, CoercionInputShape.String, CoercionInputShape.EmptyString);
        }
        refuse(LogicalType.Boolean, CoercionInputShape.Integer);
        refuse(LogicalType.Textual, CoercionInputShape.Integer, CoercionInputShape.Float, CoercionInputShape.Boolean);
    }

    static ObjectMapper defaultMapper() {
        return new ObjectMapper().registerModule(new JavaTimeModule())
                .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS)
                .disable(SerializationFeature.WRITE_DURATIONS_AS_TIMESTAMPS);
    }

    private void refuse(LogicalType type, CoercionInputShape... shapes) {
        for (CoercionInputShape shape : shapes) {
            mapper.coercionConfigFor(type).setCoercion(shape, CoercionAction.Fail);
        }
    }

    ObjectReader payloadReader(Type type) {
        return mapper.readerFor(mapper.constructType(type));
    }

    /** A caller may want only part of a result. */
    ObjectReader resultReader(Type type) {
        return payloadReader(type).without(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    }

    /** An empty one is null. */
    @SuppressWarnings("unchecked")
    <R> R decodeResult(byte[] bytes, Type type, String what) {
        boolean isNull = type == Void.class || bytes.length == 0 && type != byte[].class;
        return isNull ? null : (R) decode(bytes, resultReader(type), what);
    }

    byte[] encode(Object value, String what) {
        if (value instanceof byte[] bytes) {
            return bytes;
        }
        ByteArrayOutputStream bytes = new ByteArrayOutputStream(128);
        try (JsonGenerator generator = new FiniteNumbers(mapper.createGenerator(bytes))) {
            mapper.writeValue(generator, value);
        } catch (IOException error) {
            String reason = error instanceof JsonMappingException mapping
                    ? "value" + path(mapping) + ": " + mapping.getOriginalMessage() : error.getMessage();
            throw new IllegalArgumentException(what + " cannot be encoded as JSON: " + reason, error);
        }
        return bytes.toByteArray();
    }

    Object decode(byte[] bytes, ObjectReader reader, String what) {
        JavaType type = reader.getValueType();
        if (type.hasRawClass(byte[].class)) {
            return bytes;
        }
        if (bytes.length == 0) {
            throw new IllegalArgumentException(what + " is empty, and should be JSON for " + type.toCanonical());
        }
        try {
            boolean isGathered = type.hasRawClass(List.class) && bytes[0] == '{' && bytes[bytes.length - 1] == '\n';
            return isGathered ? decodeLines(bytes, type.getContentType()) : reader.readValue(bytes);
        } catch (IOException error) {
            // Not as the cause, since Jackson's messages quote the input.
            throw new IllegalArgumentException(what + " " + problem(error, type));
        }
    }

    private List<Object> decodeLines(byte[] bytes, JavaType type) throws IOException {
        try (MappingIterator<Object> lines = resultReader(type).readValues(bytes)) {
            return lines.readAll();
        }
    }

    private static String problem(IOException error, JavaType type) {
        if (error instanceof JsonParseException || error.getCause() instanceof JsonParseException) {
            return "is not JSON; use byte[] for other data";
        }
        String misfit = "does not fit " + type.toCanonical();
        if (!(error instanceof JsonMappingException mapping)) {
            return misfit;
        }
        misfit += ": value" + path(mapping);
        if (error instanceof InvalidDefinitionException definition) {
            return misfit + " needs a class that Jackson can construct, unlike " + definition.getType();
        }
        if (error instanceof UnrecognizedPropertyException) {
            return misfit + " is unknown";
        }
        if (error instanceof MismatchedInputException mismatch && mismatch.getTargetType() != null) {
            return misfit + " should be of type " + mismatch.getTargetType().getSimpleName();
        }
        return misfit + (error.getCause() instanceof InputCoercionException ? " is out of range" : " is not valid");
    }

    private static String path(JsonMappingException error) {
        StringBuilder path = new StringBuilder();
        for (JsonMappingException.Reference step : error.getPath().stream().limit(20).toList()) {
            path.append(step.getFieldName() == null ? "[" + step.getIndex() + "]" : "." + step.getFieldName());
        }
        return path.toString();
    }

    /** Jackson would write NaN and the infinities as strings. */
    private static final class FiniteNumbers extends JsonGeneratorDelegate {
        FiniteNumbers(JsonGenerator generator) {
            super(generator, false);
        }

        private void check(double number) throws IOException {
            if (!Double.isFinite(number)) {
                throw new JsonGenerationException("JSON has only finite numbers", this);
            }
        }

        @Override
        public void writeNumber(double number) throws IOException {
            check(number);
            super.writeNumber(number);
        }

        @Override
        public void writeNumber(float number) throws IOException {
            check(number);
            super.writeNumber(number);
        }

        @Override
        public void writeArray(double[] numbers, int offset, int length) throws IOException {
            for (int i = 0; i < length; i++) {
                check(numbers[offset + i]);
            }
            super.writeArray(numbers, offset, length);
        }
    }
}
