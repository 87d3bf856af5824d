package taskd;

import java.io.Serializable;

/**
 * A reference to a {@link Task} method, such as {@code mailer::send}. The client never calls it. It is serializable
 * only because that makes the compiler record which method it names; nothing is ever deserialized.
 */
public interface Reference extends Serializable {
    /** With an argument and a result. */
    @FunctionalInterface
    interface Function<A, R> extends Reference {
        R call(A argument) throws Exception;
    }

    /** With an argument. */
    @FunctionalInterface
    interface Consumer<A> extends Reference {
        void call(A argument) throws Exception;
    }

    /** With a result. */
    @FunctionalInterface
    interface Supplier<R> extends Reference {
        R call() throws Exception;
    }

    /** With neither. */
    @FunctionalInterface
    interface Action extends Reference {
        void call() throws Exception;
    }
}
