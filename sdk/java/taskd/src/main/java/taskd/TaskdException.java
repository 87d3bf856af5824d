package taskd;

import com.fasterxml.jackson.databind.JsonNode;

/** What can go wrong in submitting a task, or in waiting for one. */
public class TaskdException extends RuntimeException {
    private static final long serialVersionUID = 1;

    TaskdException(String message, Throwable cause) {
        super(message, cause);
    }

    /** The task is final, and did not succeed. */
    public static final class Failed extends TaskdException {
        private static final long serialVersionUID = 1;

        private final String state;
        private final String error;

        Failed(String id, String state, String error) {
            super("task " + id + " is " + state + (error.isEmpty() ? "" : ": " + error), null);
            this.state = state;
            this.error = error;
        }

        public String state() {
            return state;
        }

        public String error() {
            return error;
        }
    }

    /** taskd did not carry out the request. */
    public static final class Refused extends TaskdException {
        private static final long serialVersionUID = 1;

        private final int status;

        Refused(int status, String message) {
            super(message, null);
            this.status = status;
        }

        /** The HTTP status, such as 404 or 429. */
        public int status() {
            return status;
        }
    }

    /** The task is not final yet, and goes on; or a signal did not come in time. */
    public static final class Timeout extends TaskdException {
        private static final long serialVersionUID = 1;

        Timeout(String subject, Throwable cause) {
            super(subject + " has not ended yet", cause);
        }

        Timeout(String message) {
            super(message, null);
        }
    }

    /** taskd gave up a long search. */
    public static final class Incomplete extends TaskdException {
        private static final long serialVersionUID = 1;

        private final transient JsonNode found;

        Incomplete(JsonNode found) {
            super("the search was too long to finish: narrow it, as with since", null);
            this.found = found;
        }

        /** The answer for the tasks that it did look at. */
        public JsonNode found() {
            return found;
        }
    }

    /** The thread was interrupted, and still is; or the caller's own task was asked to stop. */
    public static final class Interrupted extends TaskdException {
        private static final long serialVersionUID = 1;

        Interrupted() {
            super("interrupted while waiting for taskd", null);
        }
    }

    /** taskd could not be reached, and nothing was stored. */
    public static final class Unreachable extends TaskdException {
        private static final long serialVersionUID = 1;

        Unreachable(String message, Throwable cause) {
            super(message, cause);
        }
    }

    /** The request was sent, and no answer came: it may or may not have been carried out. */
    public static final class OutcomeUnknown extends TaskdException {
        private static final long serialVersionUID = 1;

        OutcomeUnknown(String message, Throwable cause) {
            super(message, cause);
        }
    }
}
