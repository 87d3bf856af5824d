// The errors that handlers throw and callers catch. types.d.ts describes them.

class NamedError extends Error {
  name = this.constructor.name;
}

export class GiveUp extends NamedError {}

export class RetryIn extends NamedError {
  /**
   * @param {number} milliseconds
   * @param {string} [message]
   * @param {ErrorOptions} [options]
   */
  constructor(milliseconds, message = `asked for a retry in ${milliseconds} ms`, options = undefined) {
    if (!(milliseconds >= 0) || !Number.isSafeInteger(Math.ceil(milliseconds))) {
      throw new RangeError("RetryIn takes a number of milliseconds, 0 or more");
    }
    super(message, options);
    this.milliseconds = Math.ceil(milliseconds);
  }
}

export class TaskdError extends NamedError {}

export class TaskFailed extends TaskdError {
  /**
   * @param {string} id
   * @param {string} state
   * @param {string} error
   */
  constructor(id, state, error) {
    super(`task ${id} is ${state}${error && `: ${error}`}`);
    this.id = id;
    this.state = state;
    this.error = error;
  }
}

export class Refused extends TaskdError {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Unreachable extends TaskdError {}

export class OutcomeUnknown extends TaskdError {}

export class WaitTimeout extends TaskdError {}

export class Incomplete extends TaskdError {
  /** @param {unknown} found */
  constructor(found) {
    super("the search was too long to finish: narrow it, as with since");
    this.found = found;
  }
}

export class Suspended extends NamedError {}
