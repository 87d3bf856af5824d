package taskd;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a method a handler. It takes the payload's JSON value, or nothing, and what it returns is the result.
 * A {@code byte[]} in either place is passed as it is. What taskd's configuration says of the type wins.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Task {
    /** In place of the method's name. */
    String name() default "";

    /** The limit for one attempt, such as {@code 30s}. */
    String timeout() default "";

    /** Attempts in all, the first included. 0 leaves it to taskd. */
    int maxAttempts() default 0;

    /** Where it runs. */
    String executor() default "";

    /** Any other keys of a type, such as {@code "retry.delay=10s"} and {@code "settings.width=160"}. */
    String[] keys() default {};
}
