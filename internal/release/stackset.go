package main

import "strings"

// forStackSets lets an expanded template find its code in each region. It also
// takes names from a parameter, since a stack set names each stack at random.
func forStackSets(template object, key string) object {
	useNameParameter(template)
	parameters := template["Parameters"].(object)
	parameters["Name"] = object{
		"Description": "The function's name, with which every other name starts",
		"Type":        "String", "Default": "lastcall", "AllowedPattern": "^[A-Za-z][A-Za-z0-9-]{0,63}$",
	}
	parameters["CodeBucketPrefix"] = object{
		"Description": "With a hyphen and the region added, the bucket that holds function.zip",
		"Type":        "String", "MinLength": 1,
	}
	parameters["CodeKey"] = object{"Description": "The key of function.zip in that bucket", "Type": "String", "Default": key}
	resources := template["Resources"].(object)
	properties(resources[function])["Code"] = object{"S3Bucket": regional("CodeBucketPrefix"), "S3Key": ref("CodeKey")}

	// Every region of an account gets the same parameters, and they share IAM.
	parameters["RoleName"].(object)["Description"] = "With a hyphen and the region added, the name of the function's role; empty makes one up"
	properties(resources["Role"])["RoleName"] = object{"Fn::If": []any{"NamesRole", regional("RoleName"), ref("AWS::NoValue")}}
	return template
}

func regional(parameter string) object {
	return object{"Fn::Sub": "${" + parameter + "}-${AWS::Region}"}
}

func useNameParameter(x any) any {
	switch x := x.(type) {
	case string:
		return strings.ReplaceAll(x, "AWS::StackName", "Name")
	case []any:
		for i, item := range x {
			x[i] = useNameParameter(item)
		}
	case object:
		for key, item := range x {
			x[key] = useNameParameter(item)
		}
	}
	return x
}
