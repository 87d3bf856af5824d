package taskd;

/** Thrown by a handler: no retry can mend this. */
public class GiveUp extends RuntimeException {
    private static final long serialVersionUID = 1;

    public GiveUp(String message) {
        super(message);
    }

    public GiveUp(String message, Throwable cause) {
        super(message, cause);
    }
}
