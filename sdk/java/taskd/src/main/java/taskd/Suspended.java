package taskd;

/** Unwinds a handler whose task has to wait. It will run again from the top, so let this pass. */
public final class Suspended extends Error {
    private static final long serialVersionUID = 1;

    Suspended(String message) {
        super(message, null, false, false);
    }
}
