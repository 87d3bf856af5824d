package taskd;

import com.fasterxml.jackson.databind.ObjectReader;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import java.util.function.UnaryOperator;

/** A {@link Task} method, and the object to call it on. */
final class Handler {
    private final Object target;
    private final Method method;
    private final Codec codec;
    private final ObjectReader reader;
    private final Map<String, String> keys = new LinkedHashMap<>();

    Handler(Object target, Method method, Codec codec, UnaryOperator<String> resolver) {
        if (method.getParameterCount() > 1) {
            throw new IllegalArgumentException(method + " is a task, and takes one argument: put several in a record");
        }
        Class<?> result = method.getReturnType();
        if (Future.class.isAssignableFrom(result) || CompletionStage.class.isAssignableFrom(result)) {
            throw new IllegalArgumentException(method + " is a task, which ends when it returns: return the value");
        }
        if (!method.getDeclaringClass().isInstance(target)) {
            throw new IllegalArgumentException(method + " is behind a proxy: put @Task on the interface");
        }
        method.setAccessible(true);
        this.target = target;
        this.method = method;
        this.codec = codec;
        reader = method.getParameterCount() == 0 ? null : codec.payloadReader(method.getGenericParameterTypes()[0]);

        Task task = method.getAnnotation(Task.class);
        keys.put("timeout", task.timeout());
        keys.put("executor", task.executor());
        keys.put("retry.max-attempts", task.maxAttempts() == 0 ? "" : String.valueOf(task.maxAttempts()));
        keys.values().removeIf(String::isEmpty);
        for (String pair : task.keys()) {
            String[] parts = pair.split("=", 2);
            if (parts.length < 2) {
                throw new IllegalArgumentException(method + " has the key " + pair + ", which needs =VALUE");
            }
            keys.put(parts[0].strip(), parts[1].strip());
        }
        keys.replaceAll((key, value) -> resolver.apply(value));
    }

    Map<String, String> keys() {
        return keys;
    }

    /** Neither a bad payload nor a bad result gets better, and a retry would repeat the handler's work. */
    byte[] call(byte[] payload) throws InvocationTargetException {
        try {
            Object value = reader == null ? method.invoke(target)
                    : method.invoke(target, new Object[] {codec.decode(payload, reader, "the payload")});
            boolean isEmpty = method.getReturnType() == void.class
                    || value == null && method.getReturnType() == byte[].class;
            return isEmpty ? Codec.EMPTY : codec.encode(value, "the result");
        } catch (IllegalArgumentException | IllegalAccessException error) {
            throw new GiveUp(error.getMessage());
        }
    }

    @Override
    public String toString() {
        return method.toString();
    }
}
