package taskd;

import java.lang.invoke.MethodHandleInfo;
import java.lang.invoke.MethodType;
import java.lang.invoke.SerializedLambda;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Finds the methods that are marked as tasks. */
final class TaskMethods {
    private static final ClassValue<List<Method>> OF_CLASS = new ClassValue<>() {
        @Override
        protected List<Method> computeValue(Class<?> type) {
            List<Method> all = new ArrayList<>(Arrays.asList(type.getDeclaredMethods()));
            if (type.getSuperclass() != null) {
                all.addAll(get(type.getSuperclass()));
            }
            Arrays.stream(type.getInterfaces()).forEach(it -> all.addAll(get(it)));
            Map<List<Object>, Method> nearest = new LinkedHashMap<>();
            all.stream().filter(it -> it.isAnnotationPresent(Task.class) && !it.isSynthetic())
                    .forEach(it -> nearest.putIfAbsent(List.of(it.getName(), List.of(it.getParameterTypes())), it));
            return List.copyOf(nearest.values());
        }
    };

    private static final ClassValue<Method> WRITE_REPLACE = new ClassValue<>() {
        @Override
        protected Method computeValue(Class<?> type) {
            try {
                Method method = type.getDeclaredMethod("writeReplace");
                method.setAccessible(true);
                return method;
            } catch (NoSuchMethodException error) {
                throw notATask(type.getName());
            }
        }
    };

    private TaskMethods() {
    }

    static List<Method> of(Class<?> type) {
        return OF_CLASS.get(type);
    }

    static String nameOf(Method method) {
        String name = method.getAnnotation(Task.class).name();
        return name.isEmpty() ? method.getName() : name;
    }

    static Method referredToBy(Reference reference) {
        try {
            SerializedLambda lambda = (SerializedLambda) WRITE_REPLACE.get(reference.getClass()).invoke(reference);
            boolean isStatic = lambda.getImplMethodKind() == MethodHandleInfo.REF_invokeStatic;
            if (!isStatic && lambda.getCapturedArgCount() == 0) {
                throw notATask("an instance method without its object");
            }
            String className = lambda.getImplClass().replace('/', '.');
            Class<?> owner = isStatic ? Class.forName(className, false, reference.getClass().getClassLoader())
                    : lambda.getCapturedArg(0).getClass();
            for (Method method : of(owner)) {
                if (method.getName().equals(lambda.getImplMethodName())
                        && lambda.getImplMethodSignature().startsWith(parametersOf(method))) {
                    return method;
                }
            }
            throw notATask(className + "." + lambda.getImplMethodName());
        } catch (ReflectiveOperationException error) {
            throw new IllegalArgumentException("cannot tell which method this refers to", error);
        }
    }

    private static String parametersOf(Method method) {
        String descriptor = MethodType.methodType(void.class, method.getParameterTypes()).toMethodDescriptorString();
        return descriptor.substring(0, descriptor.length() - 1);
    }

    private static IllegalArgumentException notATask(String what) {
        return new IllegalArgumentException(what + " is not a task: name a @Task method, as in bean::send");
    }
}
