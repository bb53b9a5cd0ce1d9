package uniffi.rrproto

/** Makes answers of booleans, numbers, strings, enums and lists. Anything else is "no answer". */
fun answers(vararg named: Pair<String, Any?>): Map<String, Answer> =
    named.mapNotNull { (name, value) -> answerOf(value)?.let { name to it } }.toMap()

private fun answerOf(value: Any?): Answer? =
    when (value) {
        is Boolean -> Answer.Flag(value)
        is Number -> Answer.Number(value.toDouble())
        is CharSequence, is Enum<*> -> Answer.Text(textOf(value))
        is Collection<*> -> Answer.Items(value.filterNotNull().map(::textOf))
        is Array<*> -> answerOf(value.asList())
        else -> null
    }

// Rule 4: no answer is an error, and the bindings would throw for half of a surrogate pair.
private fun textOf(value: Any): String = String(value.toString().toByteArray())
